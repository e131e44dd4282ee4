"""A deep forest for PySpark."""
