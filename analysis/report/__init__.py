"""The HTML report of a study's results."""
