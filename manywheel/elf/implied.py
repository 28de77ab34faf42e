"""Work out the sections of a file that has no section table, from what the loader reads.

With these, such a file is edited and verified in the same way as any other.
"""

from __future__ import annotations

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import Image
from manywheel.elf.model import Section

_OF_SEGMENT = {
    model.PT_INTERP: (".interp", model.SHT_PROGBITS),
    model.PT_NOTE: (".note", model.SHT_NOTE),
    model.PT_DYNAMIC: (".dynamic", model.SHT_DYNAMIC),
}
_MOST_PADDING = 15


def implied_tables(image: Image) -> list[Section]:
    """Return the tables that the program headers and the dynamic section lead to, always in one order."""
    found = [
        Section(
            *_OF_SEGMENT[segment.kind], model.SHF_ALLOC, segment.address, segment.offset, segment.file_size
        )
        for segment in image.segments
        if segment.kind in _OF_SEGMENT
    ]
    for segment in [segment for segment in image.segments if segment.kind == model.PT_DYNAMIC][:1]:
        dynamic = dt.Dynamic(image, segment, ())
        for kind, size in dynamic.table_sizes().items():
            name, tag = dt.TABLES[kind]
            address = dynamic.tags[tag]
            found.append(Section(name, kind, model.SHF_ALLOC, address, image.offset_of(address, name), size))
    return found


def code_and_data(image: Image, tables: list[Section]) -> list[Section]:
    """Return a section for each stretch of loaded bytes that is neither a header nor one of the tables."""
    taken = sorted([*image.header_spans, *((table.offset, table.offset + table.size) for table in tables)])
    found = []
    for load in (segment for segment in image.segments if segment.kind == model.PT_LOAD):
        at, end = load.offset, load.offset + load.file_size
        for start, after in [*(span for span in taken if span[0] < end), (end, end)]:
            size = start - at
            if size > _MOST_PADDING or (size > 0 and any(image.read(at, size, "padding"))):
                address = load.address + at - load.offset
                found.append(
                    Section("its code and data", model.SHT_PROGBITS, model.SHF_ALLOC, address, at, size)
                )
            at = max(at, after)
    return found
