"""The forests on Spark: the jobs that make blocks and run tasks on them, and the backup."""
