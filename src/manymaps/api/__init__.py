"""The public functions and classes that are built from several of the package's parts."""
