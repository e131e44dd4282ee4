"""What the library assumes of Spark, numba and Python beyond their public interfaces. Every version runs these."""
