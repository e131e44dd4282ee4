"""The conventions of pyspark.ml: params, estimators, models, summaries and saving. It knows no algorithm."""
