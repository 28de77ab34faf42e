"""Standalone script: do one job inside the Python that is being tested.

    probe.py describe                      print this Python's version and folders as JSON
    probe.py import RESULT_FILE MODULE...  import modules, and record which files got mapped
    probe.py script ENDING_FILE SCRIPT     run a smoke script
    probe.py device cuda|xpu               ask the driver for a device

Most imports are inside the functions, so that no shared library is loaded before the wheel's own.
"""

import os
import sys

_ZE_INIT_FLAG_GPU_ONLY = 1


def describe() -> None:
    """Print the fields of an `Interpreter` as one line of JSON."""
    import importlib.machinery
    import json
    import site
    import sysconfig

    suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    site_folders = site.getsitepackages()
    first_site = min(
        (at for at, folder in enumerate(sys.path) if folder in site_folders), default=len(sys.path)
    )
    try:
        libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        libc = ""
    fields = {
        "executable": sys.executable,
        "version": f"{sys.version_info[0]}.{sys.version_info[1]}{suffix}",
        "full_version": ".".join(map(str, sys.version_info[:3])),
        "glibc": libc.partition(" ")[2],
        "machine": sysconfig.get_platform().partition("-")[2].replace("-", "_"),
        "prefix": os.path.realpath(sys.prefix),
        "site_folders": [
            os.path.realpath(folder) for folder in sys.path[first_site:] if os.path.isdir(folder)
        ],
        "standard_library": [os.path.realpath(folder) for folder in sys.path[:first_site]],
        "extension_suffixes": importlib.machinery.EXTENSION_SUFFIXES,
    }
    sys.stdout.write(json.dumps(fields) + "\n")


def import_modules(result_path: str, *modules: str) -> None:
    """Import the modules, then write a line that lists `sys.modules`, followed by /proc/self/maps."""
    # The loader has read these already. The package and the programs that it starts must not see them.
    for name in ("LD_DEBUG", "LD_DEBUG_OUTPUT", "LD_LIBRARY_PATH"):
        os.environ.pop(name, None)
    del sys.argv[1:]
    for module in modules:
        __import__(module)
    with open("/proc/self/maps", "rb") as maps, open(result_path, "wb") as result:
        result.write(ascii(sorted(map(str, sys.modules))).encode() + b"\n" + maps.read())


def run_script(ending_path: str, script: str) -> None:
    """Run a script as `python SCRIPT` would, and record how it ended if it did not reach its last line.

    The record is "exited" for sys.exit(STATUS) and "raised" for any other exception. The exit status cannot
    tell these apart, since both may give 1.
    """
    sys.argv[:] = [script]
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = script
    pid = os.getpid()
    try:
        with open(script, "rb") as source:
            code = compile(source.read(), script, "exec")
        exec(code, vars(main))
    except BaseException as ending:
        if os.getpid() == pid:  # a process that the script forked must not write the record
            with open(ending_path, "w") as record:
                is_plain_exit = isinstance(ending, SystemExit) and isinstance(ending.code or 0, int)
                record.write("exited" if is_plain_exit else "raised")
        raise


def find_device(accelerator: str) -> None:
    """Ask the CUDA or Level Zero driver for a device, and exit with the reason if there is none."""
    import ctypes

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
        sys.exit(f"{name} returned error {status}")
    if not count.value:
        sys.exit(f"{name} reports no devices")


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe()
    elif sys.argv[1] == "import":
        import_modules(*sys.argv[2:])
    elif sys.argv[1] == "script":
        run_script(*sys.argv[2:])
    else:
        find_device(sys.argv[2])
