"""Formulas over districts, in a subset of SQL. A score, a rule, a goal and an energy are each one.

Text is parsed once into an `Expression`. One back end turns that into SQL for stored plans, and the
other into a program for the chains' kernel. The user's own text is never executed.
"""
