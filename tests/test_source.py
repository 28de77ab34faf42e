"""The copy of the source that each build gets, and projects that come from another repository."""

import os
from pathlib import Path

import pytest

from manywheel import config, source
from manywheel.errors import ManywheelError
from manywheel.matrix import stamp
from tests.support.act import git
from tests.support.guides import write
from tests.support.repository import neutral_git
from tests.support.tools import manywheel

PATCH = "--- a/lib/version.txt\n+++ b/lib/version.txt\n@@ -1 +1 @@\n-1.0\n+1.5\n"


@pytest.fixture(autouse=True)
def plain_git(monkeypatch, tmp_path):
    neutral_git(monkeypatch, tmp_path)
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)


def repository(folder, files, submodule=None):
    write(folder, files)
    git("init", "--initial-branch=main", cwd=folder)
    if submodule:
        git("submodule", "add", submodule, "vendor", cwd=folder)
    git("add", "--all", cwd=folder)
    git("commit", "--message=First", cwd=folder)
    git("tag", "v1.0", cwd=folder)
    return folder


def load(text=""):
    write(Path(), {"ci/manywheel.yml": text})
    return config.load(config.DEFAULT_PATH)


def copied(text="", with_ignored=False):
    return source.copy_repository(load(text), source.work_folder("b") / "source", with_ignored=with_ignored)


def files_in(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return {str(path) for path in found if ".git" not in path.parts} - {"ci/manywheel.yml", ".gitignore"}


@pytest.mark.parametrize("kind", ["clone", "worktree"])
def test_the_copy_has_uncommitted_work_submodules_and_history_but_no_leftovers(tmp_path, monkeypatch, kind):
    library = repository(tmp_path / "library", {"lib.c": "", ".gitignore": "*.o"})
    checkout = repository(tmp_path / "checkout", {"a.c": "old", "gone.c": "", ".gitignore": "*.so"}, library)
    if kind == "worktree":
        git("worktree", "add", "../other", cwd=checkout)
        checkout = tmp_path / "other"
        git("submodule", "update", "--init", cwd=checkout)
    monkeypatch.chdir(checkout)
    Path("gone.c").unlink()
    write(
        checkout, {"a.c": "new", "né w.c": "", "vendor/lib.c": "edited", "vendor/lib.o": "", "stale.so": ""}
    )
    write(checkout, {"env/pyvenv.cfg": "", "out/CMakeCache.txt": "", "wheelhouse/old.whl": ""})
    os.mkfifo("pipe")
    copy, warnings = copied()
    assert (files_in(copy), warnings) == (
        {"a.c", "né w.c", "vendor/lib.c", ".gitmodules", "vendor/.gitignore"},
        [],
    )
    assert ((copy / "a.c").read_text(), (copy / "vendor/lib.c").read_text()) == ("new", "edited")
    for folder in (copy, copy / "vendor"):
        assert git("describe", "--tags", "--dirty", cwd=folder) == "v1.0-dirty"
        assert git("rev-parse", "--show-toplevel", cwd=folder) == str(folder)
    before = git("status", "--short"), git("for-each-ref")
    git("commit", "--all", "--message=In the copy", cwd=copy)
    assert (git("status", "--short"), git("for-each-ref")) == before
    assert {"stale.so", "vendor/lib.o"} < files_in(copied(with_ignored=True)[0])


def test_a_submodule_that_is_not_checked_out_is_reported(tmp_path, monkeypatch):
    repository(tmp_path / "origin", {"a.c": ""}, repository(tmp_path / "library", {"lib.c": ""}))
    git("clone", "origin", "clone", cwd=tmp_path)
    monkeypatch.chdir(tmp_path / "clone")
    assert [(finding.code, finding.file) for finding in copied()[1]] == [("submodule-missing", "vendor")]


def test_a_project_in_a_subfolder_keeps_what_is_above_it_unless_git_ignores_it(tmp_path, monkeypatch):
    top = repository(tmp_path / "top", {"common/x.h": "", "python/setup.py": "", ".gitignore": "unpacked"})
    monkeypatch.chdir(top / "python")
    assert (copied()[0] / "../common/x.h").exists()
    write(top, {"unpacked/setup.py": ""})
    monkeypatch.chdir(top / "unpacked")
    assert files_in(copied()[0].parent) == {"source/setup.py", "source/ci/manywheel.yml"}


def test_no_link_leads_back_into_the_checkout_or_starts_to_dangle(tmp_path, monkeypatch):
    write(tmp_path, {"outside.h": "", "checkout/src/a.c": "original"})
    monkeypatch.chdir(tmp_path / "checkout")
    Path("absolute").symlink_to(Path("src").absolute())
    Path("outside").symlink_to("../outside.h")
    copy, _ = copied()
    (copy / "absolute/a.c").write_text("changed")
    assert (Path("src/a.c").read_text(), (copy / "outside").exists()) == ("original", True)


@pytest.mark.parametrize(
    "caches", ["{build: .cache/deps}", "{build: .cache/deps, test: .cache}", "elsewhere"]
)
def test_a_cache_folder_is_shared_with_the_checkout_and_never_emptied(tmp_path, monkeypatch, caches):
    write(tmp_path, {"disk/deps/old": "", "checkout/a.c": ""})
    monkeypatch.chdir(tmp_path / "checkout")
    if caches == "elsewhere":
        Path(".cache").symlink_to(tmp_path / "disk")
    else:
        (tmp_path / "disk").rename(".cache")
    (copied(f"caches: {caches.replace('elsewhere', '{build: .cache/deps}')}")[0] / ".cache/deps/new").touch()
    assert sorted(os.listdir(".cache/deps")) == ["new", "old"]


def test_what_earlier_steps_have_built_is_kept_for_build_and_the_workflows(tmp_path):
    repository(tmp_path, {".gitignore": ".deps\nbuild\ntarget"})
    made = {"dep/build/f.o": "", "dep/build/CMakeCache.txt": "", ".deps/x.h": "", "target/CACHEDIR.TAG": ""}
    write(tmp_path, made)
    copy, _ = copied(with_ignored=True)
    assert [name for name in made if not (copy / name).exists()] == ["dep/build/CMakeCache.txt"]


def test_the_variables_of_a_git_hook_do_not_lead_git_into_the_users_repository(tmp_path, monkeypatch):
    upstream, mine = (repository(tmp_path / name, {name: ""}) for name in ("upstream", "mine"))
    monkeypatch.chdir(mine)
    monkeypatch.setenv("GIT_DIR", str(mine / ".git"))
    before = git("rev-parse", "HEAD"), git("remote"), git("ls-files")
    text = f"source: {upstream.as_uri()}"
    assert (source.project_folder(load(text), copied(text)[0]) / "upstream").exists()
    assert (git("rev-parse", "HEAD"), git("remote"), git("ls-files")) == before


@pytest.mark.parametrize("ref", ["v1.0", "main", "commit", "short commit", ""])
def test_an_upstream_project_is_fetched_at_its_ref_and_patched(tmp_path, monkeypatch, ref):
    library = repository(tmp_path / "library", {"lib.c": ""})
    upstream = repository(tmp_path / "upstream", {"lib/version.txt": "1.0\n"}, library)
    commit = git("rev-parse", "HEAD", cwd=upstream)
    ref = {"commit": commit, "short commit": commit[:9]}.get(ref, ref)
    if ref not in ("main", ""):
        git("commit", "--allow-empty", "--message=Later", cwd=upstream)
    write(tmp_path, {"mine/patches/1.patch": PATCH})
    monkeypatch.chdir(tmp_path / "mine")
    url = f"git+{upstream.as_uri()}{'@' * bool(ref)}{ref}#subdirectory=lib"
    text = f"source: {{git: '{url}', patches: patches/*.patch}}\nproject: p\npython: 3.12\ntargets: cpu"
    project = source.project_folder(load(text), copied(text)[0])
    assert ((project / "version.txt").read_text(), (project / "../vendor/lib.c").exists()) == ("1.5\n", True)
    assert git("rev-parse", "HEAD", cwd=project) == commit
    assert git("describe", "--tags", "--dirty", cwd=project) == "v1.0"
    assert stamp.for_ref(load(text), "refs/heads/nightly").version.startswith("1.5.dev")
    assert (upstream / "lib/version.txt").read_text() == "1.0\n"
    write(Path(), {"patches/1.patch": PATCH.replace("1.5", "1.6")})
    assert "1.6.dev" in manywheel("env", "py3.12-cpu-x86_64", "--ref=nightly").stdout


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("git: 'URL', ref: v9", "could not find v9"),
        ("git: 'URL-missing'", "could not fetch"),
        ("git: 'URL', patches: nothing/*.patch", "matches no file"),
        ("git: 'URL', patches: 1.patch", "could not apply 1.patch"),
        ("git: 'URL@v1.0', ref: main", "already names the ref"),
        ("git: 'https://files.example/p-1.0.tar.gz'", "not the URL of a git repository"),
        ("ref: main", "has no `git`"),
    ],
)
def test_an_upstream_that_cannot_be_had_says_why(tmp_path, monkeypatch, keys, message):
    upstream = repository(tmp_path / "upstream", {"lib/version.txt": "2.0\n"})
    write(tmp_path, {"mine/1.patch": PATCH})
    monkeypatch.chdir(tmp_path / "mine")
    with pytest.raises(ManywheelError, match=message):
        copied(f"source: {{{keys.replace('URL', upstream.as_uri())}}}")
