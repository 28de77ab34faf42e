"""Names in a string table: reading many at once, and refusing a table that would take quadratic time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manywheel.elf.image import DamagedElfError, check_names, string_at, strings_at


@given(st.lists(st.binary(max_size=8), min_size=1), st.data())
def test_names_read_together_are_the_names_read_one_by_one(names, data):
    table = b"\0".join(names) + b"\0"
    offsets = data.draw(st.lists(st.integers(0, len(table) - 1)))
    assert strings_at(table, offsets) == [string_at(table, offset) for offset in offsets]


@pytest.mark.parametrize("start", [0, 1, 4_999, 30_000])
@pytest.mark.parametrize("length", [100, 10_000, 200_000])
def test_names_may_add_up_to_sixteen_times_their_table_and_one_mebibyte(start, length):
    table = bytes(start) + b"x" * length + bytes(1_000)
    most = (16 * len(table) + (1 << 20)) // length
    check_names(table, [start] * most)
    with pytest.raises(DamagedElfError, match="overlap"):
        check_names(table, [start] * (most + 1))
