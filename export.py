"""`detector export`, from a checkout."""

import sys

from detector.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
