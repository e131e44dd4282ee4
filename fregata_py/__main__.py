"""`python -m fregata_py` is the `fregata` command."""

import sys

from fregata_py.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
