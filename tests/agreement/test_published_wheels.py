"""The commands must agree on a few published wheels, repaired again without their bundled libraries."""

import re
import shutil
from pathlib import Path

import pytest

from ci.fetch_inputs import ALONE, WHEELS, find
from corpus.unrepair import unrepair
from tests.agreement.predictions import assert_tag_is_predicted, show
from tests.support.in_process import call_json, codes
from tests.support.project import Installed
from tests.support.tools import run, tool, unavailable

# For each wheel, code that calls into its bundled libraries.
USES = {
    "pyzmq": "import zmq; assert len(zmq.curve_keypair()[0]) == 40",
    "gmpy2": "import gmpy2; assert gmpy2.sqrt(gmpy2.mpc(-4)) == 2j",
    "psycopg2_binary": "import psycopg2.extensions as e; assert e.parse_dsn('user=a') == {'user': 'a'}",
}
pytestmark = pytest.mark.parametrize("name", USES)


@pytest.fixture
def libraries(tmp_path):
    return tmp_path / "libraries"


@pytest.fixture
def bare(name, libraries, tmp_path):
    wheel = find(f"{name}-*", WHEELS / ALONE) or unavailable(f"{name} (see ci/fetch_inputs.py)")
    return unrepair(wheel, libraries, tmp_path)


def test_what_repair_writes_is_accepted_by_check_and_loads(name, bare, libraries, tmp_path):
    assert "missing-library" in codes(call_json("check", bare, expect=1)["wheels"][0])
    (repaired,) = call_json("repair", bare, "--ldpaths", libraries)["wheels"]
    taken_out = len(list(libraries.iterdir()))
    shutil.rmtree(libraries)
    call_json("check", repaired["output"])
    installed = Installed(tmp_path / "env", repaired["output"])
    assert sum(file.parent.suffix == ".libs" for file in installed.mapped(USES[name], ".so")) == taken_out


def test_show_predicts_the_tag(bare, libraries):
    shown = show(bare, "--ldpaths", libraries)
    assert_tag_is_predicted(shown, call_json("repair", bare, "--ldpaths", libraries)["wheels"][0])


def test_show_predicts_where_the_real_loader_finds_each_library(bare, libraries, tmp_path):
    modules = Installed(tmp_path / "env", bare).site.rglob("*.so")
    listing = run(tool("ldd"), *modules, env={"LD_LIBRARY_PATH": str(libraries)}).stdout
    loaded = {
        (name, "host", path) if Path(path).parent == libraries else (name, "system", None)
        for name, path in re.findall(r"(\S+) => (/\S+)", listing)
    }
    assert {path for _, _, path in loaded if path} == set(map(str, libraries.iterdir()))
    dependencies = show(bare, "--ldpaths", libraries)["dependencies"]
    # ldd lists the loader itself without a name, and also lists what the system's libraries need.
    shown = {
        (each["name"], each["origin"], each["path"]) for each in dependencies if each["name"][:2] != "ld"
    }
    assert shown <= loaded
    assert {origin for _, origin, _ in loaded - shown} <= {"system"}
