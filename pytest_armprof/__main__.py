"""python -m pytest_armprof, which is the armprof command."""

import sys

from pytest_armprof.cli import main

if __name__ == "__main__":
    sys.exit(main())
