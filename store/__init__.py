"""Plans, graphs and the record of a run, to and from OUT."""
