"""The landing page in a real browser."""

import html
import json
import re

import pytest
import tomli

from manywheel.catalog import variants
from tests.release.index.hosted import wheel, write_config
from tests.support.tools import run, tool

# Runs inside the page: makes each choice as a person would, and presses the button.
VISITOR = """
<script>
const seen = [];
navigator.clipboard.writeText = async (text) => seen.at(-1).copied = text;
for (const value of CHOICES) {
  document.querySelector(`input[value="${value}"]`).closest("label").click();
  seen.push({
    shown: all("code").filter((code) => code.checkVisibility()).map((code) => code.textContent),
    disabled: all("input:disabled").map((input) => input.value),
    link: location.hash,
  });
  document.querySelector("button").click();
}
document.title = JSON.stringify(seen);
</script>
"""


def visit(index, tmp_path, choices, fragment):
    page = (index.folder / "index.html").read_text()
    (index.folder / "index.html").write_text(page + VISITOR.replace("CHOICES", json.dumps(choices)))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    dom = run(
        tool("chromium"), *flags, "--dump-dom", f"{index.url}/index.html#{fragment}", timeout=300
    ).stdout
    return json.loads(html.unescape(re.search("<title>(.*)</title>", dom)[1]))


def test_a_visitor_picks_and_copies_a_command_with_the_pages_own_address(index, tmp_path):
    index.publish(wheel("1+cpu"), wheel("1+cu130"), "--channel", "release")
    index.publish(wheel("2.dev1+cpu"))
    linked, with_uv, nightly = visit(index, tmp_path, ["pip", "uv", "nightly"], "variant=cu130")
    assert linked["shown"] == [f"pip install p==1+cu130 --extra-index-url '{index.url}/cu130/'"]
    assert with_uv["shown"] == [with_uv["copied"]] and with_uv["copied"].startswith(
        "uv pip install p==1+cu130 "
    )
    assert (with_uv["disabled"], nightly["disabled"]) == ([], ["cu130"])
    assert "p==2.dev1+cpu" in nightly["copied"] and f"'{index.url}/nightly/cpu/'" in nightly["copied"]
    assert nightly["link"] == "#channel=nightly&variant=cpu&installer=uv"


def test_a_visitor_keeps_or_replaces_torch_or_copies_a_file(index, tmp_path):
    torch = "Requires-Dist: torch>=2.13,<2.14\n"
    index.publish(wheel("1+cu130.torch2.13", metadata=torch), wheel("1+cpu"), "--channel", "release")
    choices = ["pip", "replace", "requirements", "pyproject", "cpu"]
    keep, replace, requirements, pyproject, cpu = visit(index, tmp_path, choices, "variant=cu130.torch2.13")
    address = f"{index.url}/cu130.torch/"
    assert (
        keep["shown"] == [keep["copied"]] and address in keep["copied"] and "reinstall" not in keep["copied"]
    )
    assert keep["copied"].startswith("pip install p==1+cu130.torch2.13 'torch==2.13.*' ")
    assert replace["copied"].startswith("pip install 'torch==2.13.*' --no-deps --force-reinstall")
    assert requirements["copied"].splitlines()[0] == f"--extra-index-url {address}"
    assert tomli.loads(pyproject["copied"])["tool"]["uv"]["index"][0]["url"] == address
    assert cpu["disabled"] == ["replace"] and "torch" not in cpu["copied"]


def test_without_scripts_it_lists_every_command_and_text_stays_text(index):
    marker = """Requires-Dist: torch; os_name != '</code><script>&'\n"""
    index.publish(
        wheel("1+rocm7.14", metadata=marker), wheel("1+rocm7.2"), "--url", "https://example.org/whl"
    )
    page = index.contents()["index.html"].decode()
    commands = [html.unescape(code) for code in re.findall("<code>(.*?)</code>", page, re.DOTALL)]
    assert [command.count("https://example.org/whl/test/rocm7.2/") for command in commands] == [
        2,
        2,
        1,
        1,
        *[0] * 6,
    ]
    assert page.count("<script>") == 1 and "</code><script>&" in commands[4]
    assert variants.parse("rocm7.14").toolkit.index in commands[4]
    assert not re.search("<(section|div data)[^>]*hidden", page)


@pytest.mark.parametrize(
    ("configured", "shown"),
    [
        ("https://user:hunter2@example.org/{variant}", "https://example.org/nightly/cpu"),
        ("https://example.org/nightly/{variant}", "https://example.org/nightly/cpu"),
        ("https://cpu.example.org/{variant}/", "https://cpu.example.org/nightly/cpu/"),
    ],
)
def test_a_nightly_torch_comes_from_the_nightly_index_and_no_password_is_shown(index, configured, shown):
    write_config(json.dumps({"runtimes": {"torch": {"distributions": {"torch": {"index": configured}}}}}))
    index.publish(wheel("1.dev1+cpu", metadata="Requires-Dist: torch==2.15.0.dev7\n"))
    assert f"--index-url {shown} " in index.contents()["index.html"].decode()
    assert not [key for key, content in index.contents().items() if b"hunter2" in content]


def test_the_command_takes_the_torch_of_the_candidate_that_it_installs(index):
    for build, torch in (("2", "2.14.1"), ("1", "2.14.0")):
        index.publish(wheel("1+cpu", build=build, metadata=f"Requires-Dist: torch=={torch}\n"))
    index.release("promote", "1")
    assert set(re.findall(r"torch==([\d.]+)", index.contents()["index.html"].decode())) == {"2.14.1"}
