"""GSA on Spark: what joins `gsa` to `engine`. Internal."""
