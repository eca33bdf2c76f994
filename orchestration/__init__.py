"""Runs a study's chains on workers, and stores what they draw. Start reading at `driver.py`.

This is the only folder that imports Ray or MLflow. OUT is the folder of results. A segment is about
a second's work on one chain, and a shard is the file that it fills. An ensemble's ledger lists its
shards, and the manifest has a record of each state, ensemble and search. Format 1 is the older layout
of OUT, which can still be opened and continued.
"""
