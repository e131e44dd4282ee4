"""Getting rows and models to the workers, and results back, on classic Spark and Connect. It knows no algorithm."""
