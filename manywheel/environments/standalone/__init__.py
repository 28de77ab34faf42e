"""Scripts that run as programs of their own, some of them in the Python that is being tested.

They cannot count on manywheel being installed there, so they import only the standard library, and they
keep to the syntax of Python 3.8. manywheel runs them by their paths, and never imports them.
`preflight/smoke_torch.py` is standalone too, and lives where users know to find it.
"""

from pathlib import Path

PROBE = Path(__file__).with_name("probe.py")
REAPER = Path(__file__).with_name("reaper.py")
WATCHED_HOOK = Path(__file__).with_name("watched_hook.py")
COMPILER_LAUNCHER = Path(__file__).with_name("compiler_launcher.py")
KEEPER = Path(__file__).with_name("keeper.py")
PIP_FOR_TARGET = Path(__file__).with_name("pip_for_target.py")
