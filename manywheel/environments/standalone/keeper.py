"""Standalone script: the first process of a container, which keeps it alive until its stdin closes.

    keeper.py FOLDER...

That happens when manywheel is done, is interrupted or is killed. The script then stops every other process,
and gives what root has written in the folders to each folder's owner. The container ends with the script.
"""

import contextlib
import os
import signal
import sys


def main(folders: "list[str]") -> None:
    """Say which Python this is, wait, and clean up."""
    owners = {folder: os.stat(folder) for folder in folders}  # as seen from here, if the engine maps user ids
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the orphans that come to us
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # sent by `docker stop`
    # git refuses a repository that belongs to another user, as the copy of the source does.
    with contextlib.suppress(OSError), open(os.path.expanduser("~/.gitconfig"), "a") as settings:
        settings.write("\n[safe]\n\tdirectory = *\n")
    try:
        os.write(1, os.fsencode(sys.executable) + b"\n")
        os.read(0, 1)
    finally:
        if os.getpid() == 1:  # anywhere else, this would reach processes outside the container
            with contextlib.suppress(OSError):
                os.kill(-1, signal.SIGKILL)
        for folder, owner in owners.items():
            if owner.st_uid:
                give_back(folder, owner.st_uid, owner.st_gid)


def give_back(folder: str, user: int, group: int) -> None:
    """Give everything in a folder to one user. Archives unpacked by root bring other owners too."""
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_uid != user:
                    os.lchown(path, user, group)


if __name__ == "__main__":
    main(sys.argv[1:])
