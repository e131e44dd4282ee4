"""Greedy Step Averaging: step rules, kernels and merging. Internal, and free of pyspark."""
