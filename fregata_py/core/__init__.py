"""What every other package uses: rows, hashing, compiling, errors and metrics. No pyspark."""
