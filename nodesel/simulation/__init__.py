"""Policies on simulated nodes, with no Spark."""
