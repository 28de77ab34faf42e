"""Run a module, then record its peak memory: `python -m benchmarks.probe REPORT MODULE ARGS...`.

Seen from outside, the kernel reports one peak for a process and its children. Only from inside can a tool's
own memory be told apart from that of the patchelf it runs.
"""

import resource
import runpy
import sys


def write_peaks(report: str) -> None:
    """Write the peak memory of this process and of its largest child to a file, in bytes."""
    with open("/proc/self/status") as status:
        own = next(int(line.split()[1]) for line in status if line.startswith("VmHWM:"))
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    with open(report, "w") as file:
        file.write(f"{own * 1024} {children * 1024}")


if __name__ == "__main__":
    report, sys.argv = sys.argv[1], sys.argv[2:]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    finally:
        write_peaks(report)
