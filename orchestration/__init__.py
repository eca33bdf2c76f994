"""Runs a study's chains on workers, and stores what they draw. Start reading at `driver.py`.

This is the only folder that imports Ray or MLflow. OUT is the folder of results. A segment is about
a second's work on one chain, and a shard is the file that it fills.
"""
