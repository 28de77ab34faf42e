"""The branch cut: a plan made from the base commit alone, then all of its refs or none."""

from manywheel.release.cut.job import cut
from manywheel.release.cut.plan import Branch, CutOptions, CutPlan
from manywheel.release.cut.series import Series

__all__ = ["Branch", "CutOptions", "CutPlan", "Series", "cut"]
