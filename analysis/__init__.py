"""Answers questions about stored ensembles: queries, diagnostics, comparisons and figures."""
