"""Raw columns to features. No pyspark."""
