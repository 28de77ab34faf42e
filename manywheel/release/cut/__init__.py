"""`manywheel release cut`: create the branches for a release, either all of them or none.

Cutting 2.14 creates release/2.14; orig/release/2.14, which marks the commit that the release was cut from;
and bump/2.15, the "bump branch", which is merged into main to move main to the next version.
"""

from manywheel.release.cut.job import cut
from manywheel.release.cut.plan import Branch, CutOptions, CutPlan, Series

__all__ = ["Branch", "CutOptions", "CutPlan", "Series", "cut"]
