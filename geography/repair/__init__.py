"""Polygons are repaired and measured here, and islands are joined to the rest of the state."""
