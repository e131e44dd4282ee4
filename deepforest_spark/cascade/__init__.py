"""The cascade on Spark: blocks, layer jobs, pre-aggregation, stopping and backup. Internal."""
