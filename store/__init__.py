"""Reads and writes OUT, the folder of a study's results: its plans, graphs and records."""
