"""Sets a study against what OUT already holds, to find what to draw, mend or refuse."""
