"""Compares a study with what OUT already holds, to find what to draw, mend or refuse."""
