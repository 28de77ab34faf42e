"""publish checks a wheel with the options that `check --build` would use."""

from tests.release.index.hosted import command, wheel, write_config

MATRIX = "project: p\npython: 3.12\n"


def test_ignore_adds_to_the_configs_list(index):
    write_config(MATRIX + "targets: [cu130]\ncheck: {ignore: [no-device-code]}")
    path, tiny = wheel("1+cu130", python="3.12"), ("--max-size", "100B")
    assert index.publish(path, *tiny, expect=1).errors == ["over-budget"]
    assert index.publish(path, *tiny, "--ignore", "over-budget").actions == ["add"]


def test_the_check_section_beats_a_targets_repair_section(index):
    write_config(MATRIX + "targets: [{accelerator: cpu, repair: {max_size: 100B}}]\ncheck: {max_size: 1MB}")
    path = wheel("1+cpu", python="3.12")
    command("check", path, "--build", "py3.12-cpu-x86_64")
    assert index.publish(path).actions == ["add"]
