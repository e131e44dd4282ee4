"""The linear estimators: what joins `solver` to `ml` and `spark`."""
