"""Make the private copy of the source that a build or a test works in, and fetch an upstream project.

Everything that manywheel keeps between commands is under `.manywheel/`, which git is told to ignore.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from manywheel import process
from manywheel.config import Config
from manywheel.config.model import Upstream
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.findings import Finding, warning
from manywheel.repository import ask_git, without_git_location
from manywheel.text import masked, without_credentials

WORK_FOLDER = Path(".manywheel")
_UPSTREAM = WORK_FOLDER / "upstream"
# A folder is an environment or a cache if it holds one of the first, and a build tree with one of the second.
_SIGNS_OF_ENVIRONMENT = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_SIGNS_OF_BUILD_TREE = ("CMakeCache.txt", "meson-private")
_OUTPUT_FOLDERS = ("dist", "wheelhouse")


def work_folder(name: str) -> Path:
    """Return the absolute path of a folder under `.manywheel/`, creating it if necessary."""
    folder = (WORK_FOLDER / name).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := WORK_FOLDER / ".gitignore").exists():
        ignore.write_text("*\n", encoding="utf-8")
    return folder


def remove(folder: Path) -> None:
    """Delete a folder if it exists, even if a build has made parts of it read-only."""
    if folder.exists():
        for parent, subfolders, _ in os.walk(folder):
            for path in (Path(parent, name) for name in subfolders):
                if not (path.is_symlink() or os.access(path, os.R_OK | os.W_OK | os.X_OK)):
                    path.chmod(0o700)
        shutil.rmtree(folder)


@contextlib.contextmanager
def removing_in_background() -> Iterator[Callable[[Path], None]]:
    """Yield a function that starts to delete a folder. The block ends only once they are all gone."""
    with ThreadPoolExecutor(1) as pool:
        removals: list[Future[None]] = []
        yield lambda folder: removals.append(pool.submit(remove, folder))
        for removal in removals:
            removal.result()


def copy_repository(
    config: Config, destination: Path, *, with_ignored: bool, outputs: Collection[Path] = ()
) -> tuple[Path, list[Finding]]:
    """Copy the repository as it is now, with its uncommitted changes, its submodules and its git history.

    Return the folder that stands for the current one in the copy, and any warnings. The files that git
    ignores are there only if `with_ignored` is set. `outputs` are folders of finished wheels, to leave out.
    An upstream project is put inside the copy.
    """
    here = Path.cwd()
    top = _repository_around(here)
    remove(destination)
    copier = _Copier(top, [here / path for path in (*map(Path, _OUTPUT_FOLDERS), *outputs)], with_ignored)
    copier.copy(top, destination)
    root = destination / here.relative_to(top)
    root.mkdir(parents=True, exist_ok=True)
    if config.upstream:
        fetched = _fetched(config.upstream, here)
        (root / _UPSTREAM).parent.mkdir(exist_ok=True)
        (root / WORK_FOLDER / ".gitignore").write_text("*\n", encoding="utf-8")
        _Copier(fetched, [], with_ignored=True).copy(fetched, root / _UPSTREAM)
    # Hooks may name a cache by its relative path.
    for cache in sorted({Path(cache.folder) for caches in config.caches.values() for cache in caches}):
        cache.mkdir(parents=True, exist_ok=True)
        if (link := root / cache).resolve() == root.resolve() / cache:  # no link leads out of the copy yet
            remove(link)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(cache.absolute())
    return root, copier.findings


def project_folder(config: Config, copy: Path | None = None) -> Path:
    """Return the project's folder in a copy of the repository, or else where the original is."""
    return source_root(config, copy) / config.source


def source_root(config: Config, copy: Path | None = None) -> Path:
    """Return the folder that `source` is relative to. Without a copy, an upstream repository is fetched."""
    if copy:
        return copy / _UPSTREAM if config.upstream else copy
    return _fetched(config.upstream, Path.cwd()) if config.upstream else Path()


class _Copier:
    """Copies a folder and the repositories in it, without what earlier builds have left there."""

    def __init__(self, top: Path, outputs: Collection[Path], with_ignored: bool) -> None:
        self._top, self._with_ignored = top, with_ignored
        self._outputs = {Path(os.path.normpath(path)) for path in outputs} - {Path.cwd(), top}
        self._tracked: set[Path] = set()  # files, and the folders above them
        self._ignored: set[Path] = set()
        self._submodules: set[Path] = set()
        self.findings: list[Finding] = []

    def copy(self, folder: Path, destination: Path) -> None:
        destination.mkdir(parents=True)
        if os.path.lexists(folder / ".git") and self._read_repository(folder):
            _copy_history(folder, destination / ".git")
        elif folder in self._submodules and not any(folder.iterdir()):
            cause, fix = "this submodule is not checked out", "run `git submodule update --init --recursive`"
            self.findings.append(warning("submodule-missing", cause, file=os.path.relpath(folder), fix=fix))
        for path in (path for path in sorted(folder.iterdir()) if self._is_source(path)):
            if path.is_symlink():
                (destination / path.name).symlink_to(self._link_target(path))
            elif self._is_environment(path):  # it may be large, and works only where it was made
                (destination / path.name).symlink_to(path)
            elif path.is_dir():
                self.copy(path, destination / path.name)
            elif path.is_file():
                shutil.copy2(path, destination / path.name)

    def _read_repository(self, folder: Path) -> bool:
        """Learn which files git tracks and ignores. Return False if git is missing or refuses the folder."""
        if (staged := ask_git(folder, "ls-files", "-z", "--stage")) is None:
            return False
        for entry in filter(None, staged.split("\0")):
            path = folder / entry.partition("\t")[2]
            if entry.startswith("160000"):
                self._submodules.add(path)
            while path != folder and path not in self._tracked:
                self._tracked.add(path)
                path = path.parent
        flags = ("--others", "--ignored", "--exclude-standard", "--directory")
        ignored = ask_git(folder, "ls-files", "-z", *flags) or ""
        self._ignored.update(folder / name for name in ignored.split("\0") if name)
        return True

    def _is_source(self, path: Path) -> bool:
        if path.name in (".git", WORK_FOLDER.name):
            return False
        if path in self._tracked:
            return True
        # Without its cache file, a build tree still has a dependency's results, but is configured afresh.
        if path in self._outputs or path.name in ("__pycache__", *_SIGNS_OF_BUILD_TREE):
            return False
        is_leftover = path in self._ignored or _holds(path, (*_SIGNS_OF_ENVIRONMENT, *_SIGNS_OF_BUILD_TREE))
        return self._with_ignored or not is_leftover

    def _is_environment(self, path: Path) -> bool:
        is_hidden = path in self._ignored and path.name.startswith(".") and path.is_dir()
        return path not in self._tracked and (is_hidden or _holds(path, _SIGNS_OF_ENVIRONMENT))

    def _link_target(self, link: Path) -> str:
        """Return a link's target in the copy. No link may lead back into the checkout, or dangle anew."""
        written = os.readlink(link)
        target = Path(os.path.normpath(link.parent / written))
        if not target.is_relative_to(self._top):
            return str(target)
        return os.path.relpath(target, link.parent) if os.path.isabs(written) else written


def _holds(folder: Path, names: Collection[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _repository_around(here: Path) -> Path:
    """Return the top of the repository that tracks this folder, since a project may use files above it."""
    top = ask_git(here, "rev-parse", "--show-toplevel")
    return Path(top.removesuffix("\n")) if top and ask_git(here, "ls-files") else here


def _copy_history(folder: Path, destination: Path) -> None:
    """Give a copy a git folder of its own, for tools such as setuptools-scm. The objects are hard links."""
    own, common = (
        folder / (ask_git(folder, "rev-parse", flag) or "").removesuffix("\n")
        for flag in ("--git-dir", "--git-common-dir")
    )
    for path in _history_files(common):
        copy = destination / path.relative_to(common)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if "objects" in path.relative_to(common).parts[:2]:
            try:
                os.link(path, copy)
                continue
            except OSError:  # another file system, or another user's file
                pass
        shutil.copy2(path, copy)
    for name in ("objects", "refs"):  # git needs these even if they are empty
        (destination / name).mkdir(exist_ok=True)
    for name in ("HEAD", "index"):  # a linked worktree has its own
        if (own / name).is_file():
            shutil.copy2(own / name, destination / name)
    for change in (("--unset", "core.worktree"), ("core.bare", "false")):
        process.capture(["git", "config", "--file", destination / "config", *change])


def _history_files(git_folder: Path) -> Iterator[Path]:
    for entry in git_folder.iterdir():
        if entry.name not in ("modules", "worktrees", "hooks", "logs"):
            yield from (path for path in (entry, *entry.rglob("*")) if path.is_file())


@functools.cache
def _fetched(upstream: Upstream, here: Path) -> Path:
    """Fetch, check out and patch an upstream repository. This happens once, so that builds share a commit."""
    if not shutil.which("git"):
        raise UntestableError.of("source-unavailable", "`source` is a git URL, and git is not installed")
    patches = _patch_files(upstream, here)
    folder = work_folder(f"upstream/{hashlib.sha256(repr(upstream).encode()).hexdigest()[:16]}")
    address = without_credentials(upstream.url)

    def git(what: str, *arguments: str | Path, fix: str = "") -> None:
        done = process.capture(["git", "-C", folder, *arguments], without_git_location(os.environ))
        if done.returncode:
            cause = masked(process.with_output(f"git could not {what}", done.stderr))
            raise FaultError.of("source-unavailable", cause, fix=fix)

    with open(folder.with_suffix(".lock"), "w", encoding="utf-8") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        git("make a repository", "init", "--quiet")
        (folder / ".git/index").unlink(missing_ok=True)  # it hides the patches of the last time
        git("set the remote", "config", "remote.origin.url", upstream.url)
        fetch, commit = ("fetch", "--quiet", "--force", "--tags", "origin"), "FETCH_HEAD"
        if ask_git(folder, *fetch, upstream.ref or "HEAD") is None:  # a server may not give out a lone commit
            git(f"fetch {address}", *fetch, "+refs/heads/*:refs/remotes/origin/*", fix="check `source`")
            commit = upstream.ref or "HEAD"
        checkout = ("checkout", "--quiet", "--force", "--detach", f"{commit}^{{commit}}")
        git(f"find {upstream.ref} in {address}", *checkout, fix="name a tag, a commit or a branch as `ref`")
        git("fetch the submodules", "submodule", "update", "--quiet", "--init", "--recursive", "--force")
        git("remove old files", "clean", "-ffdxq")
        git("remove old files", "submodule", "foreach", "--quiet", "--recursive", "git clean -ffdxq")
        for patch in patches:
            fix = f"make the patch again against {upstream.ref or 'the default branch'}"
            git(f"apply {patch.relative_to(here)}", "apply", "--ignore-whitespace", patch, fix=fix)
        # setuptools-scm would give a changed checkout of v1.0 a version that was never released.
        if changed := (ask_git(folder, "diff", "--name-only", "-z") or "").split("\0")[:-1]:
            git("hide the patches", "update-index", "--assume-unchanged", "--", *changed)
    return folder


def _patch_files(upstream: Upstream, here: Path) -> list[Path]:
    found: list[Path] = []
    for pattern in upstream.patches:
        if not (matches := sorted(filter(Path.is_file, here.glob(pattern)))):
            fix = "give a path from the root of your repository"
            raise InputError.of("pattern-unmatched", f"`patches`: {pattern} matches no file", fix=fix)
        found += matches
    return list(dict.fromkeys(found))
