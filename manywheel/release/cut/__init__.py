"""`manywheel release cut`: create a release branch and its companion branches, either all of them or none."""

from manywheel.release.cut.job import cut
from manywheel.release.cut.plan import Branch, CutOptions, CutPlan, Series

__all__ = ["Branch", "CutOptions", "CutPlan", "Series", "cut"]
