"""The branch cut: a plan made from the base commit alone, then all of its refs or none."""

from manywheel.release.cut.job import cut
from manywheel.release.cut.plan import Branch, Options, Plan

__all__ = ["Branch", "Options", "Plan", "cut"]
