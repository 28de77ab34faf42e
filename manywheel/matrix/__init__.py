"""From a config and the catalog to the list of builds."""

from manywheel.matrix.model import Build, Combination, DeviceTest, Dropped, Lane, Matrix
from manywheel.matrix.planner import plan

__all__ = ["Build", "Combination", "DeviceTest", "Dropped", "Lane", "Matrix", "plan"]
