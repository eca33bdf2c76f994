"""A stated distribution over plans, and what the chains that draw from it share."""
