from pathlib import Path

import pytest

from manywheel import config, workflows


@pytest.fixture
def generate():
    """Write a config with these targets into the test's folder, and generate its workflows."""

    def generate(targets="cpu", rest="install_from: .", python="[3.12, 3.14t]"):
        Path("ci").mkdir(exist_ok=True)
        text = f"project: demo\npython: {python}\ntargets: {targets}\n{rest}\n"
        config.DEFAULT_PATH.write_text(text, encoding="utf-8")
        plan = workflows.plan(config.load(config.DEFAULT_PATH))
        workflows.apply(plan)
        return plan

    return generate
