"""Draws districting plans on a dual graph, and reads and writes no files. Start at `chain.py`.

A kernel is a function that numba compiles. λ is a weight on each edge: those of low λ tend to become
district borders. A run is a range of consecutively numbered units, and districts are kept as runs.
The seam of two districts is the edges between them. "By unit" says what indexes an array.
"""
