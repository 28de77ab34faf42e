import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.project import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A background job ignores SIGINT, and nohup ignores SIGHUP. The programs that tests interrupt would inherit
# that, but they do not inherit a handler.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

_STEERING_VARIABLES = (
    "AUDITWHEEL_",
    "MANYWHEEL_",
    "LD_",
    "SOURCE_DATE_EPOCH",
    "GITHUB_",
    "GH_TOKEN",
    "CUDA_",
    "ROCM_",
    "VIRTUAL_ENV",
)


@pytest.fixture(autouse=True)
def neutral_environment(monkeypatch, tmp_path):
    """No test sees the developer's settings, the checkout's config file or a package index."""
    for name in list(os.environ):
        if name.startswith((*_STEERING_VARIABLES, "PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
