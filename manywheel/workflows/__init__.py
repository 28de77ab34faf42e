"""Generate a project's GitHub Actions workflows from its config."""

from manywheel.workflows.generate import WorkflowFile, WorkflowPlan, apply, plan

__all__ = ["WorkflowFile", "WorkflowPlan", "apply", "plan"]
