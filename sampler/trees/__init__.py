"""Random spanning trees, the ways to cut them, and start plans made from them."""
