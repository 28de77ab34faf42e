"""`--update-docs`, with the measuring replaced."""

from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as cli
from benchmarks import docs
from benchmarks.contenders import BY_NAME
from benchmarks.inputs import INPUTS
from benchmarks.measure import ContenderError, Measurement

OLD = f"before\n{docs.START}\nstale\n{docs.END}\nafter\n"


@pytest.fixture
def page(tmp_path, monkeypatch):
    page, wheel = tmp_path / "page.md", tmp_path / "a.whl"
    page.write_text(OLD)
    wheel.touch()
    monkeypatch.setattr(docs, "PAGE", page)
    monkeypatch.setattr(cli, "CACHE", tmp_path)
    monkeypatch.setattr(cli, "RESULTS", tmp_path / "bench.json")
    monkeypatch.setattr(cli, "version", lambda _: "1.0")
    monkeypatch.setattr(cli, "make_inputs", lambda *_: dict.fromkeys(INPUTS, wheel))
    monkeypatch.setattr(cli, "measure", lambda *_: Measurement((1,), 1, 1, 1, 1))
    return page


def test_a_whole_run_replaces_only_the_block_and_shows_its_misses(page):
    assert cli.main(["--update-docs"]) == 1
    text = page.read_text()
    assert text.startswith(f"before\n{docs.START}\n") and text.endswith(f"\n{docs.END}\nafter\n")
    assert all(word in text for word in ("Machine:", "Tools:", "missed", *(f"| {name} " for name in BY_NAME)))
    assert not any(word in text for word in ("stale", "not measured", str(page.parent)))
    assert "1.0 s, 1x as fast" in "".join(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
    cli.main(["--update-docs"])
    assert page.read_text() == text


def test_a_run_with_a_failure_is_refused(page, monkeypatch, capsys):
    def measure(contender, *_):
        if contender.name == "show":
            raise ContenderError("broken")
        return Measurement((1,), 1, 1, 1, 1)

    monkeypatch.setattr(cli, "measure", measure)
    assert cli.main(["--update-docs"]) == 1
    assert "lacks show" in capsys.readouterr().err
    assert page.read_text() == OLD


@pytest.mark.parametrize(
    ("text", "flags"), [(OLD, ["--only", "check"]), ("no markers", []), (docs.END + docs.START, [])]
)
def test_a_hopeless_run_is_refused_before_it_starts(page, capsys, text, flags):
    page.write_text(text)
    assert cli.main(["--update-docs", *flags]) == 1
    assert capsys.readouterr().err.startswith("error:")
    assert page.read_text() == text


def test_the_real_page_has_its_markers():
    docs.require_updatable(docs.PAGE, BY_NAME)
