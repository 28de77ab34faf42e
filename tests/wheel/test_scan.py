import hashlib

from manywheel.wheel import scan
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import take_inventory
from manywheel.wheel.zip.reader import ZipReader


def test_a_hexadecimal_hash_in_record_is_called_that(project):
    record = f"p/__init__.py,sha256={hashlib.sha256().hexdigest()},0\n"
    with ZipReader(project.wheel(after_record={"p-1.dist-info/RECORD": record})) as reader:
        assert "hexadecimal" in dict(take_inventory(reader, 1).record_faults)["p/__init__.py"]


def test_each_requirement_is_parsed_once(monkeypatch):
    parsed, parse = [], scan.Requirement
    monkeypatch.setattr(scan, "Requirement", lambda text: parsed.append(text) or parse(text))
    texts = [*(f"parsed-once-{number}>=1" for number in range(4900)), "parsed once, in vain"]
    metadata = Headers.parse(b"Name: p\n").with_values("Requires-Dist", texts)
    for headers in (metadata, metadata, metadata.with_values("Version", ["2"])):
        assert list(map(str, scan.requirements(headers))) == texts[:-1]
    assert parsed == texts
