"""The fixed point in which a sum over districts is kept, by the chains and by the scores alike."""

FRACTION = 2.0**48  # parts in a whole
LARGEST_TERM = 1e15  # so that the terms of 2,000 districts fit in 64 bits
