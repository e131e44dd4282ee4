"""Binning, growing and flat forests. No pyspark."""
