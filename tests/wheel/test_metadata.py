from manywheel.wheel.metadata import Headers


def test_headers_change_only_the_field_asked_for():
    text = b"License: one\r\n  two\r\nrequires-dist: a\r\nSummary: \xe9\r\n\r\nRequires-Dist: prose\r\n"
    headers = Headers.parse(text)
    assert bytes(headers) == text
    assert headers.values("Requires-Dist") == ["a"]
    changed = bytes(headers.with_values("Requires-Dist", ["b", "c"]))
    assert changed == text.replace(b"requires-dist: a", b"Requires-Dist: b\r\nRequires-Dist: c")
