"""Scores become answers."""
