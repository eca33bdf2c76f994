"""A graph becomes plans. Compiled kernels, with no input or output."""
