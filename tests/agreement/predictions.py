"""Compare what `manywheel show` predicts with what repair did."""

from pathlib import Path

from tests.support.in_process import call_json


def show(wheel, *flags):
    (report,) = call_json("show", wheel, *flags)["wheels"]
    return report


def assert_tag_is_predicted(shown, repaired):
    """Assert that show's `tag` is the oldest of the tags that repair writes, spelled as in PEP 600."""
    if repaired["exit_code"]:
        assert shown["tag"] is None
        return
    written = Path(repaired["output"]).stem.rpartition("-")[2].split(".")
    assert sorted(shown["platform_tags"]) == sorted(written)
    modern = [tag for tag in written if tag.startswith("manylinux_2_")]
    assert shown["tag"] == min(modern, key=lambda tag: int(tag.split("_")[2]))
