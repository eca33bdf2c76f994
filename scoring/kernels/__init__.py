"""The parts of scoring that SQL would be too slow for, in compiled code."""
