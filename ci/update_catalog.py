"""Update torch's releases in lanes.json, with the code of `manywheel catalog update`."""

from __future__ import annotations

import argparse
import re

from manywheel.catalog import lanes, runtimes, torch_releases
from manywheel.http import Client
from manywheel.release.simple_index import pypi_address
from manywheel.release.torch_index import TorchIndexes, learn


def main() -> None:
    """Rewrite the two tables in place, and leave the rest of the file as it was typed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pypi-only", action="store_true", help="keep the variants as they are listed")
    indexes = TorchIndexes(Client(), runtimes.load())
    found = learn(indexes, {}, pypi_address(), pypi_only=parser.parse_args().pypi_only, is_mirror=False)
    older, text = lanes.load().older_torch, lanes.DATA.read_text(encoding="utf-8")
    for table in ("older_torch", "torch"):  # nightlies and candidates would be stale within weeks
        keys = (key for key in torch_releases.released(found) if (key in older) == (table != "torch"))
        value = torch_releases.dumps({key: found[key] for key in keys})
        text = re.sub(rf'(?ms)(?<=^  "{table}": )\{{.*?^  \}}', value, text)
    lanes.parse(text)  # this fails if a release has a variant that has no image and GPU list yet
    lanes.DATA.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
