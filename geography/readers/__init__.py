"""Readers of the files that describe a state: its units, its tables and its plans."""
