"""Reversible ReCom."""
