"""`python -m deepforest_spark` is the `deepforest-spark` command."""

import sys

from deepforest_spark.cli import main

if __name__ == "__main__":
    sys.exit(main())
