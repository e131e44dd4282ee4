"""The maths of the linear models: the GSA step, the merge and the stopping rule. No pyspark."""
