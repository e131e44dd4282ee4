"""Arrow batches to checked arrays, and back. It runs on the workers. No pyspark."""
