"""Chooses the burn-in, thinning and steps of an ensemble that runs until converged."""
