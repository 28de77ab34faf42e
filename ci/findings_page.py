"""Write docs/reference/findings.md from the table of finding codes."""

import itertools
from pathlib import Path

from manywheel.codes import FindingCode, all_codes

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/findings.md"
INTRODUCTION = """\
<!-- Generated from manywheel/codes.json by `make docs`. -->

# Finding codes

Every error, warning and note has a code, which stays the same in later releases:

```text
error[missing-library] FILE: what is wrong
    fix: what to do about it
```

The message gives the cause and the fix for its own case. This page gives the general meaning and the usual
fix. One code can be an error in one case and a warning in another.

The sections whose titles start with "Check" are the rules of [`check`](../check.md). `--ignore` accepts these
codes and no others. `repair` and `show` run the same rules on the planned result, and `publish` runs them
before it uploads. These three report only the rules' errors.
`repair --preflight` can also report any code of `preflight`.
"""


def render() -> str:
    """Return the page, with one table for each topic."""
    lines = [INTRODUCTION]
    for title, rows in itertools.groupby(all_codes(), _title):
        lines += [f"## {title}", "", "| Code | Commands | Meaning | Usual fix |", "|---|---|---|---|"]
        lines += [f"| `{row.code}` | {', '.join(row.commands)} | {row.meaning} | {row.fix} |" for row in rows]
        lines.append("")
    return "\n".join(lines)


def _title(row: FindingCode) -> str:
    return f"Check: {row.topic}" if row.is_check_rule else row.topic


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
