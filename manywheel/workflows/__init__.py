"""From a matrix to the files in .github/workflows/."""

from manywheel.workflows.generate import Change, Plan, apply, plan

__all__ = ["Change", "Plan", "apply", "plan"]
