"""Diagnostics that say whether an ensemble's chains have converged."""
