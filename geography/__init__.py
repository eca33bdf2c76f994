"""Reads a state's units, from files or from memory, into a `State` and its `DualGraph`."""
