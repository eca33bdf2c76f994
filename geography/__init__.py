"""A file of units becomes a `DualGraph` of arrays."""
