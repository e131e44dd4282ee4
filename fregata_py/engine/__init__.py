"""Spark plumbing that knows no algorithm. Internal."""
