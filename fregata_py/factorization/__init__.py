"""Factorization machines: pairs of features, learnt on top of an additive model."""
