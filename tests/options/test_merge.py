"""Which source of an option wins, and which source an error message names."""

from pathlib import Path

import pytest

from manywheel import api, cli
from manywheel.errors import InputError
from manywheel.options.merge import Implied, Setting, merge
from manywheel.options.release import IndexOptions, PruneOptions, StatusSettings
from manywheel.options.repair import RepairOptions
from manywheel.options.table import Source
from manywheel.pipeline.option_reader import OptionReader
from tests.support.in_process import call, call_json, codes
from tests.support.project import Project


def reader(config, *words, **environment):
    """Parse a command line as the program does, with this text as its config."""
    Path("m.yml").write_text(config)
    return OptionReader(vars(cli.build_parser(words[0]).parse_args([*words, "--config=m.yml"])), environment)


def mistakes(make):
    with pytest.raises(InputError) as caught:
        make()
    return [f"{finding.code} {finding}" for finding in caught.value.findings]


def test_each_source_beats_those_before_it_and_is_remembered():
    tag = "manylinux_2_{}_x86_64".format
    layers = [
        ("config", {"repair.plat": Setting(tag(17), Source("plat", "m.yml:3"))}, 17, "plat"),
        ("environment", {"AUDITWHEEL_PLAT": tag(24)}, 24, "AUDITWHEEL_PLAT"),
        ("implied", Implied("b", {"plat": tag(28)}), 28, "--plat, as set by --build b"),
        ("flags", {"plat": tag(34)}, 34, "--plat"),
    ]
    given = {}
    assert merge(RepairOptions) == ({}, {}, [])
    for layer, content, minor, source in layers:
        given[layer] = content
        values, sources, _ = merge(RepairOptions, **given)
        assert (values, sources["plat"].name) == ({"plat": tag(minor)}, source)


def test_a_bad_variable_is_named_unless_a_flag_replaces_it():
    bad = {"AUDITWHEEL_PATCHER": "sed", "AUDITWHEEL_PLAT": ""}
    assert mistakes(reader("", "repair", "w", "-z12", **bad).repair) == [
        "usage AUDITWHEEL_PATCHER: must be auto, patchelf, lief-patchelf or none, not `sed`",
        "usage --zip-compression-level: must be at most 9, not 12",
    ]
    assert reader("", "repair", "w", "--patcher=none", **bad).repair().patcher == "none"


def test_a_mistake_that_depends_on_the_call_still_has_its_line():
    config = "repair:\n  plat: manylinux_2_28\n  prune_archs: true\npreflight:\n  smoke: absent.py"
    assert mistakes(reader(config, "repair", "w").repair) == [
        "config-value m.yml:2: plat: `manylinux_2_28` names no CPU architecture",
        "config-value m.yml:3: prune_archs: needs to know which GPUs to keep",
    ]
    (found,) = mistakes(reader(config, "preflight", "w").preflight)
    assert found.startswith("config-value m.yml:5: smoke: absent.py is neither a file")


def test_check_inherits_from_repair_and_its_flag_adds_to_what_it_ignores():
    config = "repair: {exclude: a, max_size: 1MB, strip: true}\ncheck: {max_size: 2MB, ignore: build-path}"
    options = reader(config, "check", "w", "--ignore=cxx-abi").check()
    assert (options.exclude, options.max_size, options.ignore) == (("a",), "2MB", ("build-path", "cxx-abi"))
    publishing = reader(f"{config}\npublish: {{max_size: 3MB}}", "publish", "w").check_before_publish(None)
    assert (publishing.exclude, publishing.max_size, publishing.ignore) == (("a",), "3MB", ("build-path",))


def test_what_repair_and_check_exclude_is_always_allowed_in_preflight():
    config = "repair: {exclude: libr.so}\ncheck: {exclude: libc.so}\npreflight: {allow: libp.so}"
    assert reader(config, "preflight", "w").preflight().allow == ("libr.so", "libc.so", "libp.so")
    assert reader(config, "preflight", "w", "--allow=x").preflight().allow == ("libr.so", "libc.so", "x")
    repairing = reader(config, "repair", "w", "--exclude=x", "--preflight")
    assert repairing.preflight_after(repairing.repair()).allow == ("libr.so", "libc.so", "libp.so", "x")


@pytest.mark.parametrize(("key", "flags"), [("require_device: true", []), ("", ["--require-device"])])
def test_device_smoke_runs_wherever_the_device_is_required(tmp_path, key, flags):
    Path("fails.py").write_text("raise SystemExit(1)")
    Path("m.yml").write_text(f"preflight:\n  device_smoke: [fails.py]\n  {key}")
    wheel = Project(tmp_path).wheel("py3-none-any", purelib=True)
    (report,) = call_json("preflight", wheel, "--config=m.yml", *flags, expect=1)["wheels"]
    assert "smoke-failed" in codes(report)


def test_device_smoke_is_left_out_without_a_device_and_by_the_smoke_flag():
    config = "preflight: {device_smoke: absent.py}"
    assert reader(config, "preflight", "w").preflight().smoke == ()
    assert reader(config, "preflight", "w", "--require-device", "--smoke=torch").preflight().smoke == (
        "torch",
    )


@pytest.mark.parametrize("typed", ["/absent:{}", "[/absent, '{}']", "['/absent:{}:']"])
def test_ldpaths_in_the_config_is_split_like_the_flag(project, typed):
    project.extension(needs=[project.library("liba.so")])
    Path("m.yml").write_text(f"repair:\n  ldpaths: {typed.format(project.lib)}")
    assert "bundled  liba.so" in call("repair", project.wheel(), "--config=m.yml").stdout


def test_keys_that_were_once_only_flags():
    config = (
        "repair: {patcher: none}\ncheck: {disable_isa_ext_check: yes}\npreflight: {pre: yes, no_index: yes}"
    )
    preflight = reader(config, "preflight", "w").preflight()
    assert reader(config, "repair", "w").repair().patcher == "none"
    assert reader(config, "check", "w").check().disable_isa_ext_check
    assert preflight.pre and preflight.no_index


def test_the_api_warns_of_an_ignore_that_matches_nothing_as_the_command_does(project):
    project.extension()
    wheel = project.wheel()
    document = call_json("check", wheel, "--ignore=cxx-abi", "--exclude=libx*")
    (report,) = api.check(wheel, ignore="cxx-abi", exclude="libx*")
    assert codes(document) == ["pattern-unmatched"] * 2
    expected = [*document["wheels"][0]["findings"], *document["findings"]]
    assert [finding.to_json() for finding in report.findings] == expected


def test_a_flag_can_set_aside_the_configs_value_for_another_option():
    config = "project: p\npublish: {to: a, url: u, keep_days: 3, keep_count: 5}"
    pruning = reader(config, "release", "prune", "--keep-count=5", "--to=b")
    assert (pruning.read(PruneOptions).keep_days, pruning.read(IndexOptions).url) == (None, "")
    assert reader(config, "release", "prune", "--to=a/", "--url=").read(IndexOptions).url == "u"
    status = reader(config, "status").read(StatusSettings)
    assert (status.index, status.project) == ("u", "p")
