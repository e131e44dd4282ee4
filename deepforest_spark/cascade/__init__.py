"""The cascade, wherever it runs: the tasks of a layer, judging them, and stopping. No pyspark."""
