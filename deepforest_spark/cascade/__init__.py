"""The cascade on Spark: a layer's tasks, pre-aggregation, stopping and backup."""
