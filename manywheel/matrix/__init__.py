"""Expand a config into its build matrix.

A variant is an accelerator with its version, and a torch version if the config has any: cu130.torch2.14. A
lane is one variant on one CPU architecture: cu130-x86_64. A build makes one wheel, for one lane and one
Python version: py3.12-cu130-x86_64.
"""

from manywheel.matrix.model import Build, Combination, DeviceTest, Dropped, Lane, Matrix
from manywheel.matrix.planner import plan

__all__ = ["Build", "Combination", "DeviceTest", "Dropped", "Lane", "Matrix", "plan"]
