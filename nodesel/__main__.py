"""`python -m nodesel` is the `nodesel` command."""

import sys

from nodesel.cli import main

if __name__ == "__main__":
    sys.exit(main())
