"""The parts that every sampler shares: the graph, the present plan, sums and random numbers."""
