"""Linear models for PySpark that need no tuning.

The estimators are in `fregata_py.classification`. Nothing is imported here, so that a worker can run a
kernel without loading `pyspark.ml`.
"""

__version__ = "0.1.0"
