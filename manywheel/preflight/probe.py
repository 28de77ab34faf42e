"""Runs inside the interpreter under test, which may be as old as 3.8.

It imports nothing before the wheel that could load a library.
"""

import os
import sys


def describe() -> None:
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
    facts = {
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
    sys.stdout.write(json.dumps(facts) + "\n")


def try_import(result_path: str, *modules: str) -> None:
    # The loader has read these already; the package and its children must not see them.
    for name in ("LD_DEBUG", "LD_DEBUG_OUTPUT", "LD_LIBRARY_PATH"):
        os.environ.pop(name, None)
    del sys.argv[1:]
    for module in modules:
        __import__(module)
    with open("/proc/self/maps", "rb") as maps, open(result_path, "wb") as result:
        result.write(ascii(sorted(map(str, sys.modules))).encode() + b"\n" + maps.read())


def run_script(ending_path: str, script: str) -> None:
    """As `python script` would. Status 1 has many causes, so it notes the two that it can see."""
    sys.argv[:] = [script]
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = script
    pid = os.getpid()
    try:
        with open(script, "rb") as source:
            code = compile(source.read(), script, "exec")
        exec(code, vars(main))
    except BaseException as ending:
        if os.getpid() == pid:
            with open(ending_path, "w") as note:
                is_plain_exit = isinstance(ending, SystemExit) and isinstance(ending.code or 0, int)
                note.write("exited" if is_plain_exit else "raised")
        raise


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe()
    elif sys.argv[1] == "script":
        run_script(*sys.argv[2:])
    else:
        try_import(*sys.argv[2:])
