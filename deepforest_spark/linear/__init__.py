"""The linear member: an additive model and a factorization machine, fitted on the bins. No pyspark."""
