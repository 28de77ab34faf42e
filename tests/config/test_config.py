import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manywheel import config
from manywheel.errors import InputError

CLEAN = """\
project: saxpy
python: [3.10, 3.14t]
targets:
  - {accelerator: cuda, version: [13.0], arch: [x86_64, aarch64], cuda_arch: [8.0, 12.0+PTX]}
"""


def load(content):
    path = Path("m.yml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return config.load(path)


def mistakes(content):
    with pytest.raises(InputError) as caught:
        load(content)
    assert all(finding.code.startswith(("config", "over-limit")) for finding in caught.value.findings)
    return [f"{finding} [{finding.fix}]" for finding in caught.value.findings]


def test_versions_keep_their_spelling():
    loaded = load("python: [3.10, 3.20]\ntargets: {accelerator: cuda, version: [12.10, 13.0], image: x}")
    assert loaded.pythons == ("3.10", "3.20")
    assert loaded.targets[0].versions == ("12.10", "13.0")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_byte_order_marks_and_line_ends(encoding, newline):
    assert load(("\ufeff" + CLEAN.replace("\n", newline)).encode(encoding)) == load(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("cuda,", "CUDA,"),
        ("cuda, version: [13.0]", "cu130"),
        ("cuda, version: [13.0]", "CUDA 13.0"),
        ("[13.0]", "13.0"),
        ("[13.0]", "cu130"),
        ("[13.0]", "'13.0'"),
        ("x86_64, aarch64", "AMD64, arm64"),
        ("[3.10, 3.14t]", "[cp310, py3.14T]"),
        ("[3.10, 3.14t]", "3.10, 3.14t"),
        ("cuda_arch: [8.0, 12.0+PTX]", "cuda-arch: '8.0;12.0+ptx;'"),
        ("[8.0, 12.0+PTX]", "[sm_80, 120+PTX]"),
        ("project: saxpy", "Project: ' saxpy '"),
        ("PTX]}\n", "PTX]}\nformat: 1\nexclude:\nrepair:\nsource: ./\n---\n"),
    ],
)
def test_other_spellings_mean_the_same(clean, typed):
    assert clean in CLEAN
    assert load(CLEAN.replace(clean, typed)) == load(CLEAN)


def test_anchors_and_merge_keys():
    first, second = load(
        "targets:\n- &a {accelerator: cuda, version: 12.6, ptx: keep}\n- {version: 13.0, <<: *a}"
    ).targets
    assert second == replace(first, line=3, versions=("13.0",))


def test_sections_stand_alone_and_hold_only_what_is_given():
    loaded = load(
        "repair: {keep-name: libgomp*, strip: yes, only_plat: false,"
        " build_tag: 010, zip_compression_level: 9}\n"
        "preflight: {import: [a, b], timeout: 1.5, allow: []}"
    )
    assert loaded.repair == {
        "keep_name": ("libgomp*",),
        "strip": True,
        "only_plat": False,
        "build_tag": "010",
        "zip_compression_level": 9,
    }
    assert loaded.preflight == {"import": ("a", "b"), "timeout": 1.5, "allow": ()}
    assert load("# nothing yet\n").repair == {}


def test_what_is_right_only_for_some_calls_or_machines_still_loads():
    loaded = load(
        "repair: {plat: manylinux_2_28, prune_archs: true, zip_compression_level: -1, lib_sdir: /lib,"
        " include: build/type=Release/../liba.so}\n"
        "preflight: {smoke: built-later.py, device_smoke: built-later.py, expect_fail: 'cuda/*'}\n"
        "publish: {to: /srv/whl, pages: ./gh-pages/}"
    )
    assert (loaded.repair["plat"], loaded.publish["pages"]) == ("manylinux_2_28", "./gh-pages/")


def test_every_mistake_is_reported_with_its_line():
    assert mistakes(
        "pyhton: 3.12\nproject: a\nproject: b\ntargets:\n  - accelerator: cdua\n    arch: arm46\n"
    ) == [
        "m.yml:1: unknown key `pyhton` [did you mean `python`?]",
        "m.yml:3: `project` is already set on line 2 [keep one of the two]",
        "m.yml:5: accelerator: unknown accelerator `cdua` [did you mean `cuda`?]",
        "m.yml:6: arch: unknown CPU architecture `arm46` [use one of: x86_64, aarch64, s390x]",
    ]


def test_a_newer_format_is_the_only_complaint():
    assert mistakes("new_key: 1\nformat: 2") == [
        "m.yml:2: this file has format 2, and this manywheel reads format 1 [upgrade manywheel]"
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("- a", "expected lines of the form"),
        ("format: 0", "no format 0"),
        ("hook: {}", "unknown key `hook`"),
        ("project:", "has no value"),
        ("project: [a]", "expected one value, found a list"),
        ("project: a b", "not a distribution name"),
        ("python: 3.1", "not a supported Python"),
        ("python: []", "has no value"),
        ("python: [3.12, cp312]", "3.12 is listed twice"),
        ("source: a/../../b", "outside the repository"),
        ("source: C:\\src", "outside the repository"),
        ('source: "a\\nb"', "line break"),
        ("install_from: manywheel==0.1", "not this project"),
        ("install_from: --index-url=http://127.0.0.1/", "neither a path nor a URL"),
        ("targets: {arch: x86_64}", "no `accelerator`"),
        ("targets: cuda", "no `version`"),
        ("targets: {accelerator: rocm, version: 7}", "write MAJOR.MINOR"),
        ("targets: {accelerator: cuda, version: 13.1}", "give this target an `image`"),
        ("targets: {accelerator: rocm, version: 714}", "not a rocm version"),
        ("targets: {accelerator: cu130, version: 12.6}", "already gives the version 13.0"),
        ("targets: {accelerator: cpu, version: 1.0}", "cpu has no versions"),
        ("targets: {accelerator: rocm7.2, ptx: keep}", "does not apply to rocm"),
        ("targets: {accelerator: tpu, plat: auto}", "does not apply to tpu"),
        ("targets: {accelerator: cu130, cuda_arch: 12}", "not a compute capability"),
        ("targets: {accelerator: rocm7.2, rocm_arch: mi300}", "not an AMD GPU target"),
        ("targets: {accelerator: cpu, image: --privileged}", "not a container image"),
        ("targets: {accelerator: cpu, image: 'a:{python}'}", "not a container image"),
        ("targets: {accelerator: cpu, plat: win_amd64}", "not a platform"),
        ("exclude: [{}]", "would match every build"),
        ("exclude: [~]", "would match every build"),
        ("runners: {arm64: a, aarch64: b}", "already has a runner"),
        ("runners: {tpu: []}", "has no value"),
        ("repair: {keep-name: a, keep_name: b}", "already set"),
        ("targets: {accelerator: cpu, arch: x86_64, aarch64}", "needs brackets"),
        ("runners: {cpu: a}", "use one of: x86_64"),
        ("env: {PATH: '/x:$PATH'}", "would not be expanded"),
        ("repair: {strip:true}", "space after the colon"),
        ("repair: {strip: maybe}", "neither true nor false"),
        ("repair: {zip_compression_level: 1.5}", "not a whole number"),
        ("preflight: {timeout: nan}", "not a number"),
        ("repair:\n  runtime: bundel", "m.yml:2: runtime: .*did you mean `bundle`"),
        ("preflight:\n  installer: poetry", "m.yml:2: installer: must be pip or uv, not `poetry`"),
        ("check:\n  ignore:\n  - cxx-abi\n  - build-paht", "m.yml:4: ignore: .*did you mean `build-path`"),
        ("check:\n  ignore:\n  - build-paht: [a, b]", "m.yml:3: ignore: .*did you mean `build-path`"),
        ("targets:\n- {accelerator: cpu, repair: {patcher: sed}}", "m.yml:2: patcher: must be auto"),
        ("repair: {plat: win_amd64}", "not a Linux platform tag"),
        ("repair: {local_version: a b}", "not a local version"),
        ("repair: {build_tag: a}", "not a build tag"),
        ("repair: {lib_dir: ../a}", "not a place inside the wheel"),
        ("repair: {include: liba.so=/usr/lib}", "not a place inside the wheel"),
        ("repair: {provider: torch>=2}", "not a distribution name"),
        ("repair: {ignore: cxx-abi}", "write it as `check: {ignore: "),
        ("repair: {wheel_dir: out}", "pass --wheel-dir to the command"),
        ("preflight: {imports: p}", "write it as `preflight: {import: "),
        ("repair:\n  exclude: *libfoo*", "m.yml:2: .*starts with . in quotes"),
        ("repair:\n  exclude: [*foo]", "m.yml:2: .*starts with . in quotes"),
        ("repair: {zip_compression_level: 10}", "must be at most 9"),
        ("preflight: {smoke_timeout: 0}", "not a number of seconds above 0"),
        ("preflight: {import: my-package}", "not the name of a module"),
        ("preflight: {pass_env: A=b}", "takes only a name"),
        ("preflight: {expect_fail: 'a:b c'}", "not of the form"),
        ("```yaml\nproject: a\n```", "m.yml:1: .*lines of Markdown"),
        ("targets:\n\t- cpu", "m.yml:2: .*not tabs"),
        ("python: [3.12\nproject: a", "m.yml:2: .*flow sequence, line 1"),
        ("project:\xa0a\nsource: b", "line 1 has a non-breaking space"),
        ("project: a\n---\nproject: b", "second YAML document"),
        ("project: !!python/name:os.getcwd", "has no meaning here"),
        ('project: "\\UFFFFFFFF"', "not valid YAML"),
        ("project: a\n\0", "m.yml:2: the control character"),
        (b"project: a\n# caf\xe9\n", "m.yml:2: not UTF-8"),
        ("targets: &a [*a]", "contains itself"),
        pytest.param("[" * 5000, "the limit config-depth", id="deep"),
        pytest.param(BOMB, "counting those that aliases repeat", id="aliases"),
        pytest.param("#" * 300_000, "the limit config-size", id="large"),
    ],
)
def test_a_mistake_is_named(content, message):
    (found,) = mistakes(content)
    assert re.search(message, found)


@pytest.mark.parametrize("name", ["absent.yml", "."])
def test_an_unreadable_file_is_named(name):
    with pytest.raises(InputError, match=f"{name}: cannot read"):
        config.load(Path(name))


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("[]{}:,-&*!?|>'\"#%<~ \n\tax0.", max_size=6))
def test_damage_gives_a_config_or_a_located_message(start, length, insert):
    try:
        assert isinstance(load(CLEAN[:start] + insert + CLEAN[start + length :]), config.Config)
    except InputError as problem:
        assert all(finding.file.startswith("m.yml") for finding in problem.findings)
