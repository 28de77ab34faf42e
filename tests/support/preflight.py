"""Running `manywheel preflight` and reading its report."""

from tests.support.tools import manywheel_json

# C code that runs a statement when its library is loaded.
CONSTRUCTOR = """#include <dlfcn.h>
#include <signal.h>
__attribute__((constructor)) static void start(void) {{ {} }}"""
_CUDA = """#include <stdlib.h>
int cuInit(int flags) {{ char *shown = getenv("CUDA_VISIBLE_DEVICES"); return shown && !*shown ? 100 : 0; }}
int cuDeviceGetCount(int *count) {{ *count = {}; return 0; }}"""
_LEVEL_ZERO = """int zeInit(int flags) {{ return 0; }}
int zeDriverGet(int *count, void *drivers) {{ *count = {}; return 0; }}"""


def preflight(wheel, *flags, **options):
    (report,) = manywheel_json("preflight", wheel, "--installer", "uv", *flags, **options)["wheels"]
    report["origins"] = {library["name"]: library["origin"] for library in report["libraries"]}
    report["codes"] = [finding["code"] for finding in report["findings"]]
    report["causes"] = {finding["code"]: finding["cause"] for finding in report["findings"]}
    report["checks"] = {check["name"]: check["status"] for check in report["smoke"]}
    return report


def drivers(project, having):
    """The variables that offer stand-ins for both drivers, of which one has a device."""
    folder = project.build / having
    project.library("libcuda.so.1", code=_CUDA.format(int(having == "cuda")), folder=folder)
    project.library("libze_loader.so.1", code=_LEVEL_ZERO.format(int(having == "xpu")), folder=folder)
    return {"LD_LIBRARY_PATH": folder}
