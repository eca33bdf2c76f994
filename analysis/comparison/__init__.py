"""Comparisons of a reference plan, such as the enacted one, with an ensemble."""
