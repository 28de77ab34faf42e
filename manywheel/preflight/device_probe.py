"""Asks a driver for a device, inside the interpreter under test. Exits with the reason if it has none."""

import ctypes
import sys

_ZE_INIT_FLAG_GPU_ONLY = 1


def main(accelerator: str) -> None:
    count = ctypes.c_uint(0)
    try:
        if accelerator == "cuda":
            name = "libcuda.so.1"
            driver = ctypes.CDLL(name)
            status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
        else:
            name = "libze_loader.so.1"
            driver = ctypes.CDLL(name)
            status = driver.zeInit(_ZE_INIT_FLAG_GPU_ONLY) or driver.zeDriverGet(ctypes.byref(count), None)
    except (OSError, AttributeError) as problem:
        sys.exit(str(problem))
    if status:
        sys.exit(f"{name} answers with error {status}")
    if not count.value:
        sys.exit(f"{name} finds none")


if __name__ == "__main__":
    main(sys.argv[1])
