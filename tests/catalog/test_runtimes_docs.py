import re
import sys

import yaml

from ci import libraries_page
from manywheel.catalog.runtimes import load
from tests.support.tools import REPOSITORY, run

PAGE = REPOSITORY / "docs/libraries.md"


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_the_tables_are_current():
    assert libraries_page.PAGE.read_text(encoding="utf-8") == libraries_page.render(), "run `make docs`"


def test_the_override_examples_load():
    minor, major = (load(yaml.load(text, yaml.BaseLoader)).runtimes for text in examples("yaml"))
    assert minor["cuda13"].minimum("nvidia-cuda-runtime", "13.6") == "13.6"
    assert major["cuda14"].find("libcudart.so.14").folder == "nvidia/cu14/lib"


def test_the_build_script_example_imports_no_manywheel():
    (script,) = examples("python")
    script += "import sys; print(len(preloads), 'manywheel' in sys.modules)"
    assert run(sys.executable, "-S", "-c", script, cwd=REPOSITORY).stdout.split() == ["23", "False"]
