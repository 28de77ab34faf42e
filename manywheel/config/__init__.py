"""Load and validate ci/manywheel.yml."""

from manywheel.config.model import Config, Rule, Target
from manywheel.config.parser import load, runtime_additions
from manywheel.options.common import DEFAULT_CONFIG as DEFAULT_PATH

__all__ = ["DEFAULT_PATH", "Config", "Rule", "Target", "load", "runtime_additions"]
