"""Standalone script: do one job inside the Python that is being tested.

    probe.py describe                      print this Python's version and folders as JSON
    probe.py import RESULT_FILE MODULE...  import modules, and add what they loaded to the loader's log
    probe.py script ENDING_FILE SCRIPT     run a smoke script, and add what it loaded to the loader's log
    probe.py device cuda|xpu               ask the driver for a device

While the project's own tests run, each Python that they start imports this file and calls `watch_tests`.

Most imports are inside the functions, so that no shared library is loaded before the wheel's own.
"""

import os
import sys

_ZE_INIT_FLAG_GPU_ONLY = 1
# The modules with functions, such as torch.ops.load_library, that open whichever library their caller names.
_OPEN_FOR_THEIR_CALLERS = (
    *("ctypes", "torch._ops", "torch._classes"),
    *("numpy.ctypeslib", "numpy.ctypeslib._ctypeslib"),
)
_is_watching = False  # set once `watch_tests` has run; Python may read a .pth file twice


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
    """Import the modules, log what is mapped and changed then, and write a line that lists `sys.modules`.

    A module may be an entry point, as MODULE:NAME. What those before the last one change is not logged.
    """
    log = _take_loader_log()
    os.environ.pop("LD_LIBRARY_PATH", None)
    del sys.argv[1:]
    for module in modules:
        before = _process_state()
        name, _, attributes = module.partition(":")
        __import__(name)
        if attributes:
            import operator

            operator.attrgetter(attributes)(sys.modules[name])
    after = _process_state()
    _log_mapped_files(log)
    imported = ascii(sorted(map(str, sys.modules)))
    _log(log, "finished")
    for effect in [name for name in after if after[name] != before[name]] + ["device"] * _uses_a_gpu():
        _log(log, "effect", effect)
    with open(result_path, "wb") as result:
        result.write(imported.encode() + b"\n")


def _take_loader_log() -> str:
    """Return the file that the loader logs to, and start to log ctypes' calls there."""
    log = f"{os.environ['LD_DEBUG_OUTPUT']}.{os.getpid()}"
    # The loader has read these already. The package and the programs that it starts must not see them.
    del os.environ["LD_DEBUG"], os.environ["LD_DEBUG_OUTPUT"]
    _log_ctypes_calls(log)
    return log


def _process_state() -> "dict[str, object]":
    """Return the settings that every package in a process shares, by the names in side_effects.py."""
    smallest, tiny = sys.float_info.min, sys.float_info.epsilon / 64
    return {
        "subnormals": smallest / 2 == 0,
        "rounding": (1 + tiny, 1 - tiny),
        "gil": getattr(sys, "_is_gil_enabled", bool)(),
        "dlopen flags": sys.getdlopenflags(),
        "folder": os.stat(".").st_ino,
    }


def _uses_a_gpu() -> bool:
    """Tell whether the CUDA driver has been initialised, or ROCm's device has been opened."""
    folder = "/proc/self/fd"
    if any(os.path.realpath(f"{folder}/{number}") == "/dev/kfd" for number in os.listdir(folder)):
        return True
    with open("/proc/self/maps", "rb") as maps:
        if b"/libcuda.so" not in maps.read():
            return False
    try:
        import ctypes

        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return bool(driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) == 0)  # it fails before cuInit
    except (ImportError, OSError, AttributeError):
        return False


def watch_tests(
    prefix: str, site: str, packages: "list[str]", log: str, bytecode: str, emulator: "list[str]"
) -> None:
    """Prepare a Python that the project's tests start: trace its libraries, and hide the checkout's packages.

    `prefix` is the test environment's, and `site` is the folder that has the wheel's `packages`. `log` is a
    named pipe that preflight reads. `emulator` is the start of the command that runs this Python, if any.
    """
    global _is_watching  # noqa: PLW0603
    if _is_watching or os.path.realpath(sys.prefix) != prefix:
        return
    _is_watching = True
    _restart_with_loader_log(log, emulator)
    sys.pycache_prefix = bytecode
    _log_ctypes_calls(log)
    _import_only_from(site, packages, log)
    os.register_at_fork(after_in_child=lambda: _log(log, "forked", str(os.getppid())))

    import atexit

    atexit.register(_log_mapped_files, log)
    atexit.register(_log_stray_packages, site, packages, log)


def _restart_with_loader_log(log: str, emulator: "list[str]") -> None:
    """Start this Python again with LD_DEBUG set, unless this is that second start.

    The loader reads the variable only when a program starts. Setting it for the whole test command would
    trace compilers and shells too, and would miss a Python that is started with an empty environment.
    """
    own_log = f"{log}.{os.getpid()}"  # the loader adds the process id to the name that it is given
    if os.environ.get("LD_DEBUG_OUTPUT") == log:
        del os.environ["LD_DEBUG"], os.environ["LD_DEBUG_OUTPUT"]
        if os.path.exists(own_log):
            os.unlink(own_log)
        return
    _log(log, "starting")
    variables = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": log}
    try:
        # Leave alone a program that embeds Python, and a test that reads the loader's log itself.
        if "LD_DEBUG" in os.environ or os.path.realpath("/proc/self/exe") != os.path.realpath(sys.executable):
            return
        with open("/proc/self/cmdline", "rb") as file:
            arguments = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
        os.link(log, own_log)
        if emulator:  # the variables are for the emulated Python, and not for qemu itself
            settings = [word for item in variables.items() for word in ("-E", "=".join(item))]
            os.execv(emulator[0], [*emulator, *settings, sys.executable, *arguments[1:]])
        os.execve(sys.executable, arguments, {**os.environ, **variables})
    except OSError:  # then ctypes calls and mapped files are still logged
        return


def _import_only_from(site: str, packages: "list[str]", log: str) -> None:
    """Make every folder but `site` seem not to have these packages, whatever its place on sys.path.

    A finder of our own would not be enough: pytest puts its finder first, and searches sys.path with it.
    """
    from importlib.machinery import FileFinder

    find_spec = FileFinder.find_spec

    def find_unless_hidden(finder: FileFinder, name: str, target: None = None) -> object:
        if name in packages:
            if not _is_within(finder.path, site):
                return None
            _log(log, "imported", name)
        return find_spec(finder, name, target)

    FileFinder.find_spec = find_unless_hidden  # type: ignore[method-assign, assignment]


def _log_stray_packages(site: str, packages: "list[str]", log: str) -> None:
    """Log each package that came from elsewhere after all, because it was loaded by its path."""
    for name in packages:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if isinstance(file, str) and not _is_within(file, site):
            _log(log, "stray", file)


def _is_within(path: str, folder: str) -> bool:
    # Either form counts, since the installed files may be symbolic links that lead out of the folder.
    return any(f"{form(path)}/".startswith(f"{folder}/") for form in (os.path.abspath, os.path.realpath))


def _log_ctypes_calls(log: str) -> None:
    """From now on, log each library that is opened through ctypes, with the Python file that wanted it."""

    def audit(event: str, arguments: "tuple[object, ...]") -> None:
        if event != "ctypes.dlopen" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        frame = sys._getframe().f_back
        while frame and frame.f_globals.get("__name__") in _OPEN_FOR_THEIR_CALLERS:
            frame = frame.f_back
        name = os.fsdecode(arguments[0])
        caller = frame.f_code.co_filename if frame else ""
        _log(log, "ctypes", os.path.abspath(name) if "/" in name else name, caller)

    sys.addaudithook(audit)


def _log_mapped_files(log: str) -> None:
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
    for path in {row[5] for row in rows if len(row) == 6}:
        _log(log, "mapped", os.fsdecode(path))


def _log(log: str, *fields: str) -> None:
    """Add a line for preflight/trace.py to the loader's log. It is opened anew, as tests may close it."""
    line = "\0".join([f"{os.getpid()}:\tmanywheel", *fields]).replace("\n", " ")
    try:
        descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:  # as when a test has changed its user, or has used up its file descriptors
        return
    os.write(descriptor, os.fsencode(f"{line}\n"))
    os.close(descriptor)


def run_script(ending_path: str, script: str) -> None:
    """Run a script as `python SCRIPT` would, and record how it ended if it did not reach its last line.

    The record is "exited" for sys.exit(STATUS) and "raised" for any other exception. The exit status cannot
    tell these apart, since both may give 1.
    """
    log = _take_loader_log()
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
    finally:
        _log_mapped_files(log)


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
