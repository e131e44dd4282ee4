"""Fitted models behind scikit-learn's interface. No pyspark."""
