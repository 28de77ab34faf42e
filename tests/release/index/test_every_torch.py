"""One address for every torch: real extensions, built against small stand-ins for three versions of torch."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.release.index.hosted import command, wheel, write_config
from tests.support import providers
from tests.support.project import ARCH, Project
from tests.support.tools import manywheel, run, tool

SERIES = ("2.12", "2.13", "2.14")
PARTS = {"torch/lib/libc10_cuda.so": {}}
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
ADDRESS = "http://127.0.0.1:1"  # in the wheels' advice, where each test puts its own server's


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The torch and the repaired extension for each accelerator and version of torch."""
    root, found = tmp_path_factory.mktemp("built"), {}
    config = {"project": "p", "python": PYTHON, "torch": SERIES, "publish": {"url": ADDRESS}}
    config["targets"] = [
        {"accelerator": "cu130", "arch": ARCH},
        {"accelerator": "cu126", "torch": "2.13", "arch": ARCH},
    ]
    (root / "m.yml").write_text(json.dumps(config))
    for base, cuda, series in [*(("cu130", "13.0", each) for each in SERIES), ("cu126", "12.6", "2.13")]:
        (folder := root / f"{base}-{series}").mkdir()
        torch, project = providers.torch(folder, f"{series}.0+{base}", cuda, PARTS), Project(folder)
        project.extension(needs=[providers.environment(folder, torch).site / "torch/lib/libc10_cuda.so"])
        flags = [
            f"--local-version={base}.torch{series}",
            f"--config={root / 'm.yml'}",
            "--ignore=no-device-code",
        ]
        found[base, series] = torch.path, project.repair(*flags)["path"]
    return found


@pytest.fixture
def released(built, index, user):
    index.publish(*(ours for _, ours in built.values()), "--channel=release", "--url", index.url)
    for (base, _), (torch, _) in built.items():
        user.others.publish(base, torch)
    user.others.publish("default", wheel("2.15.0", name="torch"), wheel("9"))  # these must never win
    return index


def give(user, *wheels):
    run(
        tool("uv"), "pip", "install", "--python", user.environment.python, "--no-deps", "--reinstall", *wheels
    )


def installed(user):
    return sorted(path.stem for path in user.environment.site.glob("*.dist-info"))


def imported(user, **options):
    """The wheels replace each other within a second, so stale bytecode would pass for fresh."""
    return user.environment.run(
        "import sys; sys.dont_write_bytecode = 1; import p.e; print(p.e.value())", **options
    )


def torch_files(user):
    return {
        path: path.stat().st_ino
        for path in user.environment.site.glob("torch*/**/*")
        if path.suffix != ".pyc"
    }


@pytest.mark.parametrize("printed_by", ["pick", "the landing page", "nobody"])
def test_each_torch_gets_its_own_wheel_from_one_address_and_is_left_alone(built, released, user, printed_by):
    address = f"{released.url}/cu130.torch/"
    for series in ("2.13", "2.14", "2.12"):
        give(user, built["cu130", series][0])
        before = {path: inode for path, inode in torch_files(user).items() if path.is_file()}
        if printed_by == "pick":
            flags = ["--from", released.url, "--installer", user.installer, "--gpu=none"]
            text = manywheel("pick", "p", *flags, env={"VIRTUAL_ENV": user.environment.folder}).stdout
        elif printed_by == "the landing page":
            text = user.read_page(released, "release", f"cu130.torch{series}", user.installer)
        else:  # the installer finds the wheel by its requirement on torch alone
            start = "pip" if user.installer == "pip" else "uv pip"
            text = f"{start} install p 'torch=={series}.*' --index-url {address}"
        assert address in text and f"'torch=={series}.*'" in text
        user.type(text)
        assert installed(user) == [f"p-1+cu130.torch{series}", f"torch-{series}.0+cu130"]
        assert imported(user).stdout == "1\n" and before.items() <= torch_files(user).items()


def test_without_torch_the_printed_command_installs_the_matching_one_too(released, user):
    flags = ["--from", released.url, "--installer", user.installer, "--python", user.environment.folder]
    text = command("pick", "p", *flags, "--gpu=9.0").stdout
    user.type(
        text.replace(f"{user.environment.python} -m pip", "pip")
    )  # the environment has no pip of its own
    assert installed(user) == ["p-1+cu130.torch2.14", "torch-2.14.0+cu130"]


def test_the_snippets_work_as_printed(released, user):
    if user.installer == "pip":
        Path("requirements.txt").write_text(
            user.read_page(released, "release", "cu130.torch2.13", "requirements")
        )
        user.type("pip install -r requirements.txt")
    else:
        Path("pyproject.toml").write_text(user.read_page(released, "release", "cu130.torch2.13", "pyproject"))
        del user.variables["UV_NO_CONFIG"]
        user.type("uv sync --active")
    assert installed(user) == ["p-1+cu130.torch2.13", "torch-2.13.0+cu130"]


@pytest.mark.parametrize("installer", ["pip"])
@pytest.mark.parametrize("theirs", [("cu130", "2.12"), ("cu126", "2.13")])
def test_beside_the_wrong_torch_a_wheel_gives_the_command_for_the_right_wheel(built, released, user, theirs):
    give(user, built[theirs][0], built["cu130", "2.13"][1])
    message = imported(user, expect=1).stderr.splitlines()[-1]
    advice = re.fullmatch(
        r"ImportError: p.e .*, but torch .* is installed\. Install the wheel .* with: (.*)", message
    )
    user.type(advice[1].replace(ADDRESS, released.url))
    assert installed(user) == ["p-1+{}.torch{}".format(*theirs), "torch-{1}.0+{0}".format(*theirs)]
    assert imported(user).stdout == "1\n"


@pytest.mark.parametrize(
    ("version", "cuda", "advice"),
    [
        (
            "2.12.0",
            "13.2",
            "wheel that fits this torch with: pip install p==1+cu130.torch2.12 'torch==2.12.*'",
        ),
        (
            "2.15.0",
            "13.0",
            f"pip install --upgrade p 'torch==2.15.*' --extra-index-url {ADDRESS}/cu130.torch/",
        ),
        ("2.13.0", None, "Install a wheel of this package that was built for that torch."),
    ],
)
def test_the_advice_never_changes_torch(built, project, version, cuda, advice):
    torch = providers.torch(project.root, version, cuda, PARTS if cuda else {})
    message = project.install(built["cu130", "2.13"][1], torch.path).run("import p.e", expect=1).stderr
    assert advice in message and "force-reinstall" not in message


def test_the_shared_page_follows_every_change_and_the_old_addresses_list_what_they_did(any_index):
    def ours(version, label, **options):
        return wheel(f"{version}+{label}", metadata="Requires-Dist: torch\n", **options)

    labels = ("cu130.torch2.13", "cu130.torch2.14", "cu126.torch2.14", "cu130")
    any_index.publish(*(ours(version, label) for version in ("1", "2.dev1", "2.dev2") for label in labels))
    any_index.release("promote", "1")
    any_index.release("yank", "1", "--variant=cu130.torch2.13")
    any_index.release("prune", "--keep-count=1")
    links = any_index.links("cu130.torch/p/")
    assert {name.split("-")[1]: "data-yanked" in link for name, link in links.items()} == {
        "1+cu130.torch2.13": True,
        "1+cu130.torch2.14": False,
    }
    assert [name[:8] for name in any_index.links("nightly/cu130.torch/p/")] == ["p-2.dev2"] * 2
    assert [len(any_index.links(f"{label}/p/")) for label in (*labels, "cu126.torch")] == [1] * 5
    assert b'href="p/"' in any_index.contents()["test/cu130.torch/index.html"]


@pytest.mark.parametrize("metadata", ["", "Requires-Dist: torch\n"])
def test_a_wheel_that_does_not_pin_its_torch_gets_a_warning(index, metadata):
    assert index.publish(wheel("1+cpu.torch2.13", metadata=metadata)).codes == ["torch-unpinned"]


def test_a_variant_that_has_the_shared_name_keeps_its_page(index):
    write_config("{}")
    index.publish(wheel("1+cpu.torch"), wheel("1+cpu.torch2.13"), "--url", index.url)
    assert list(index.links("test/cpu.torch/p/")) == ["p-1+cpu.torch-py3-none-any.whl"]
    assert f"{index.url}/test/cpu.torch2.13/" in index.contents()["index.html"].decode()


def test_pick_names_the_variants_own_address_until_there_is_a_shared_one(index):
    index.publish(wheel("1+cpu.torch2.13"), "--channel=release")
    shutil.rmtree(index.folder / "cpu.torch")
    assert f"{index.url}/cpu.torch2.13/" in command("pick", "p", "--from", index.url, "--gpu=none").stdout
