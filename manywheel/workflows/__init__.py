"""From a matrix to the files in .github/workflows/."""

from manywheel.workflows.generate import WorkflowFile, WorkflowPlan, apply, plan

__all__ = ["WorkflowFile", "WorkflowPlan", "apply", "plan"]
