"""`python -m fastdl`."""

import sys

from fastdl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
