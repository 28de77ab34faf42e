"""Generate the preload module, read one from an earlier repair, and add its import to an __init__.py."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from manywheel.deps.layout import PRELOAD_MODULE
from manywheel.errors import FaultError
from manywheel.repair.plan import Files, ReadFile

EarlierLinks = Mapping[str, tuple[str, str]]  # the folder and the distribution of each library, by its name

_TEMPLATE = Path(__file__).with_name("preload_template.py")
_FORMAT = 1
_SKIPPED = (tokenize.COMMENT, tokenize.NL, tokenize.ENCODING)
_TEXT_START = re.compile(r"[rRuU]?['\"]")


def preload_source(torch: object, tables: Mapping[str, Sequence[object]]) -> bytes:
    """Fill in preload_template.py: `torch` becomes its TORCH, and each table the constant of that name."""
    values = {"TORCH": ascii(torch)}
    for name, rows in tables.items():
        values[name] = "".join(["(\n", *(f"    {row!a},\n" for row in rows), ")"]) if rows else "()"
    pattern = re.compile(rf"^({'|'.join(values)}): .*$", re.MULTILINE)
    text = pattern.sub(lambda found: f"{found[1]} = {values[found[1]]}", _TEMPLATE.read_text("utf-8"))
    return re.sub(r"  # type: ignore.*", "", text).encode()


def read_earlier_links(files: Files, read: ReadFile) -> EarlierLinks:
    """Return the libraries that an earlier repair linked, from the preload modules that it wrote."""
    links = {}
    for name in (name for name in files if name.endswith(f"/{PRELOAD_MODULE}.py")):
        try:
            assignments = (node for node in ast.parse(read(files[name])).body if isinstance(node, ast.Assign))
            tables = {ast.unparse(node.targets[0]): node.value for node in assignments}
            if ast.literal_eval(tables["FORMAT"]) != _FORMAT:
                raise ValueError
            for library, folder, distribution, *_ in ast.literal_eval(tables["LIBRARIES"]):
                links[str(library)] = str(folder), str(distribution)
        # The last two are how Python's parser refuses deep nesting.
        except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
            cause = "was edited, or was written by a newer manywheel"
            raise FaultError.of("bad-preload", cause, file=name, fix="repair the original wheel") from None
    return links


def with_first_statement(source: bytes, statement: str) -> bytes:
    """Insert a statement into a module, after its docstring and its __future__ imports.

    Raises SyntaxError if those cannot be read.
    """
    try:
        encoding, _ = tokenize.detect_encoding(iter(source.splitlines(keepends=True)).__next__)
        lines = io.StringIO(source.decode(encoding), newline="").readlines()
        (row, column), shares_line = _end_of_preamble(lines)
    except (tokenize.TokenError, UnicodeError, LookupError) as problem:
        raise SyntaxError(str(problem)) from None
    if any(line.split("#")[0].strip() == statement or f"; {statement}" in line for line in lines):
        return source
    ending = lines[0][len(lines[0].rstrip("\r\n")) :] if lines else ""
    ending = ending or "\n"
    if shares_line:
        lines[row - 1] = f"{lines[row - 1][:column]}; {statement}{lines[row - 1][column:]}"
    else:
        if row and not lines[row - 1].endswith(("\n", "\r")):
            lines[row - 1] += ending
        lines.insert(row, statement + ending)
    return "".join(lines).encode(encoding)


def _end_of_preamble(lines: list[str]) -> tuple[tuple[int, int], bool]:
    """Return the row and column to insert after, and whether another statement may follow on that row."""
    # A shebang and a coding line count only on the first two rows.
    comments = [row + 1 for row, line in enumerate(lines[:2]) if _is_leading_comment(lines, row, line)]
    end = (max(comments, default=0), 0)
    shares_line = False
    for index, (tokens, terminator) in enumerate(_statements(lines)):
        is_docstring = index == 0 and _is_plain_string(tokens)
        if not is_docstring and [token.string for token in tokens[:2]] != ["from", "__future__"]:
            break
        shares_line = terminator.string == ";"
        end = tokens[-1].end if shares_line else terminator.start
    return end, shares_line


def _is_leading_comment(lines: list[str], row: int, line: str) -> bool:
    return line.lstrip().startswith("#") and all(above.lstrip()[:1] in ("#", "") for above in lines[:row])


def _is_plain_string(tokens: list[tokenize.TokenInfo]) -> bool:
    strings = [token for token in tokens if token.string not in ("(", ")")]
    return bool(strings) and all(t.type == tokenize.STRING and _TEXT_START.match(t.string) for t in strings)


def _statements(lines: list[str]) -> Iterator[tuple[list[tokenize.TokenInfo], tokenize.TokenInfo]]:
    """Yield statements only while they could be the preamble. The rest may use a newer Python syntax."""
    plain = iter(line.rstrip("\r\n") + "\n" for line in lines)
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(lambda: next(plain, "")):
        if token.type == tokenize.NEWLINE or token.string == ";":
            if tokens:
                yield tokens, token
            tokens = []
        elif token.type not in _SKIPPED:
            if not tokens and token.type != tokenize.STRING and token.string not in ("from", "("):
                return
            tokens.append(token)
