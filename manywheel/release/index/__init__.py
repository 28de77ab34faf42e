"""The static package index: publishing to it, and promoting, yanking and pruning what it holds."""

from manywheel.release.index.nightlies import newest_nightlies

__all__ = ["newest_nightlies"]
