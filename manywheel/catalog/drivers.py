"""Recognize the functions of GPU drivers, so that a binary can be checked on a machine without the driver."""

from __future__ import annotations

import re
from typing import NamedTuple

CUDA_ERROR_STUB_LIBRARY = 34


class DriverApi(NamedTuple):
    """The functions that one driver library exports, and the error that they return without a device."""

    functions: str  # a regular expression for the start of a function's name
    error_code: int
    initialiser: str = ""  # after this function is called, a forked process cannot use the device

    def has(self, symbol: str) -> bool:
        """Tell whether a symbol is one of this driver's functions."""
        return bool(re.match(self.functions, symbol))


_APIS = {
    # Functions that start with cuFile or cuObj belong to GPUDirect Storage, which is not part of the driver.
    "libcuda": DriverApi("cu(?!File|Obj)[A-Z]|cudbg", CUDA_ERROR_STUB_LIBRARY, "cuInit"),
    "libnvcuvid": DriverApi("cuvid[A-Z]", CUDA_ERROR_STUB_LIBRARY),
    "libnvidia-ml": DriverApi("nvml[A-Z]", 9),  # NVML_ERROR_DRIVER_NOT_LOADED
    "libnvidia-encode": DriverApi("NvEncodeAPI", 1),  # NV_ENC_ERR_NO_ENCODE_DEVICE
    "libze_loader": DriverApi("ze[lrst]?[A-Z]", 0x78000001, "zeInit"),  # ZE_RESULT_ERROR_UNINITIALIZED
}


def driver_api(soname: str) -> DriverApi | None:
    """Return the API of a driver library such as libcuda.so.1, or None for any other library."""
    return _APIS.get(soname.partition(".")[0])
