"""Tables and pictures of a model, with no Spark."""
