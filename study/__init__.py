"""Reads and checks a study file, and builds the chains that its ensembles and searches ask for."""
