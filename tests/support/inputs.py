"""Published wheels, as downloaded by ci/fetch_inputs.py, and the raw torch made from them."""

from ci.fetch_inputs import ALONE, WHEELS, find
from ci.raw_torch import PUBLISHED, cached_raw_wheel
from tests.support.tools import unavailable

__all__ = ["WHEELS", "gpu_wheel", "published", "raw_torch"]


def published(glob, folder=WHEELS):
    """The newest downloaded wheel whose file name matches, such as "nvidia_cuda_runtime-13.*"."""
    return find(glob, folder) or unavailable(f"{glob} in {WHEELS} (see ci/fetch_inputs.py)")


def gpu_wheel(glob):
    """A published wheel whose binaries are only read, so that it may be for any Python."""
    return next((WHEELS / ALONE).glob(glob), None) or unavailable(f"{glob} (see ci/fetch_inputs.py)")


def raw_torch(variant="cpu"):
    """torch as its build left it: "cpu" or "cu130". The file is shared between tests, so only read it."""
    return cached_raw_wheel(published(PUBLISHED[variant]), variant)
