"""Run the command line as `python -m manywheel`."""

from manywheel.cli import main

raise SystemExit(main())
