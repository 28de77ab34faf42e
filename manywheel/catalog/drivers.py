"""The APIs of GPU drivers, for judging a binary on a machine that has no driver, or another than a user's."""

from __future__ import annotations

import re
from typing import NamedTuple

CUDA_ERROR_STUB_LIBRARY = 34


class DriverApi(NamedTuple):
    functions: str  # a pattern for the start of their names
    error_code: int  # what they answer when there is no device

    def has(self, symbol: str) -> bool:
        return bool(re.match(self.functions, symbol))


_APIS = {
    # cuFile and cuObj are GPUDirect Storage's.
    "libcuda": DriverApi("cu(?!File|Obj)[A-Z]|cudbg", CUDA_ERROR_STUB_LIBRARY),
    "libnvcuvid": DriverApi("cuvid[A-Z]", CUDA_ERROR_STUB_LIBRARY),
    "libnvidia-ml": DriverApi("nvml[A-Z]", 9),  # NVML_ERROR_DRIVER_NOT_LOADED
    "libnvidia-encode": DriverApi("NvEncodeAPI", 1),  # NV_ENC_ERR_NO_ENCODE_DEVICE
    "libze_loader": DriverApi("ze[lrst]?[A-Z]", 0x78000001),  # ZE_RESULT_ERROR_UNINITIALIZED
}


def driver_api(soname: str) -> DriverApi | None:
    return _APIS.get(soname.partition(".")[0])
