"""Rows as RSP blocks on Spark, and tasks that run on them. The cascade and the scanner share it."""
