"""Runs one command, and then ends all that it started, even in other sessions.

A program of its own, because a process that adopts orphans cannot tell whose they were. It reads the command
and its variables from stdin, and stops the command when stdin closes, as it also does if manywheel is killed.
It starts once for each import, so it imports little.
"""

import contextlib
import marshal
import os
import signal
import sys
import threading

_PR_SET_CHILD_SUBREAPER = 36


def _adopt_orphans() -> None:
    with contextlib.suppress(ImportError):  # without ctypes, only the process group is ended
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _end_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def _end_group_when_told(leader: int) -> None:
    os.read(0, 1)
    _end_group(leader)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _end_orphans() -> None:
    """The end of each hands its own children to this process."""
    with contextlib.suppress(ChildProcessError, PermissionError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises once there is no child
            for pid in _children():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def main() -> None:
    command, variables = marshal.load(sys.stdin.buffer)
    _adopt_orphans()
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    child = os.posix_spawn(command[0], command, variables, file_actions=streams, setpgroup=0)
    threading.Thread(target=_end_group_when_told, args=[child], daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _end_group(child)
    _end_orphans()
    sys.stdout.write(f"{child} {os.waitstatus_to_exitcode(ended[1])}")


if __name__ == "__main__":
    main()
