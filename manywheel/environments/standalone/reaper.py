"""Standalone script: run one command, then kill every process that it started, even in other sessions.

The script reads the command and its variables from stdin, and prints the command's process id and exit
status. It kills the command when stdin closes, which also happens if manywheel is killed.

Each command needs a reaper of its own, because a process that adopts orphans cannot tell which command left
them. One starts for every import that preflight tries, so the script imports few modules.
"""

import contextlib
import marshal
import os
import signal
import sys
import threading

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Run the command that stdin names, and clean up after it."""
    command, variables = marshal.load(sys.stdin.buffer)
    _adopt_orphans()
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    ignored = [signal.SIGPIPE]  # by Python, but a shell's pipelines rely on it
    child = os.posix_spawn(
        command[0], command, variables, file_actions=streams, setpgroup=0, setsigdef=ignored
    )
    threading.Thread(target=_kill_group_when_stdin_closes, args=[child], daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _kill_group(child)
    _kill_orphans()
    sys.stdout.write(f"{child} {os.waitstatus_to_exitcode(ended[1])}")


def _adopt_orphans() -> None:
    with contextlib.suppress(ImportError):  # without ctypes, only the process group is killed
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def _kill_group_when_stdin_closes(leader: int) -> None:
    os.read(0, 1)
    _kill_group(leader)


def _children() -> "list[int]":
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _kill_orphans() -> None:
    """Kill children until none is left. Killing one makes its own children ours, so this loops."""
    with contextlib.suppress(ChildProcessError, PermissionError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises once there is no child
            for pid in _children():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
