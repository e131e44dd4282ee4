"""The survey, RSP blocks, and the parts that tasks on them exchange. No pyspark."""
