"""Run `manywheel repair` as `python -m manywheel.repair`."""

import sys

from manywheel.cli import main

raise SystemExit(main(["repair", *sys.argv[1:]]))
