"""ci/manywheel.yml as immutable facts."""

from pathlib import Path

from manywheel.config.model import Config, Rule, Target
from manywheel.config.parser import load

DEFAULT_PATH = Path("ci/manywheel.yml")

__all__ = ["DEFAULT_PATH", "Config", "Rule", "Target", "load"]
