"""`Loads` skips what it has seen before. It must give the same answers as simulating each load in full."""

from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.catalog import runtimes
from manywheel.deps.layout import Environment, WheelLayout
from manywheel.deps.load_simulation import Loads
from manywheel.deps.loader_search import Process
from manywheel.deps.origins import Rules
from manywheel.deps.policy import Platform
from manywheel.deps.providers import RequiredProviders
from manywheel.deps.resolve import resolve
from manywheel.elf.model import PT_DYNAMIC, ElfFile, Segment
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import Identity

PLATFORM = Platform("x86_64", "glibc")
RULES = Rules(PLATFORM, PLATFORM.policies[-1], runtimes.load())
NAME = WheelName.parse("p-1-cp311-cp311-linux_x86_64.whl")
IDENTITY = Identity(NAME, "p-1.dist-info", Headers.parse(b""), Headers.parse(b""))
LIBRARIES = [f"lib{letter}.so" for letter in "abcdef"]
MODULES = [f"m{number}.so" for number in range(5)]

places = st.tuples(st.sampled_from(["p/x", "p/x", "p/y"]), st.sampled_from(LIBRARIES + MODULES))
binaries = st.fixed_dictionaries(
    {
        "needed": st.lists(st.sampled_from(LIBRARIES), max_size=2, unique=True),
        "path": st.sampled_from([(), ("$ORIGIN",), ("$ORIGIN",), ("$ORIGIN/../y", "$ORIGIN")]),
        "kind": st.sampled_from(["rpath", "runpath"]),
        "soname": st.sampled_from([None, None, None, *LIBRARIES[:2]]),
    }
)


def elf_of(name, needed, path, kind, soname):
    return ElfFile(
        PLATFORM.target,
        0,
        (Segment(PT_DYNAMIC, 0, 0, 0, 0, 0, 0),),
        (),
        needed=tuple(needed),
        soname=soname or name,
        python_modules=(name.removesuffix(".so"),) if name in MODULES else (),
        **{kind: path or None},
    )


@settings(max_examples=1500)
@given(st.dictionaries(places, binaries, min_size=8))
def test_the_shortcuts_change_no_answer(files):
    members = [(f"{folder}/{name}", elf_of(name, **binary)) for (folder, name), binary in files.items()]
    layout = WheelLayout(Environment(NAME), members, PLATFORM)
    providers = RequiredProviders(IDENTITY, layout, RULES, dict)
    loads = Loads("p", layout, resolve(layout, RULES, providers), RULES, providers, lambda name: False)

    failures, lucky, essential = {}, set(), set()
    for load in loads.loads:
        process = Process(layout)
        for link in process.open(load.root):
            if not link.found:
                failures.setdefault((link.requester, link.name), load.root)
            elif not process.search(link.requester, link.name).found:
                lucky.add((link.requester, link.name))
        essential.update(process.loaded_by if load.root.is_entry_point else ())
    assert {key: failure.load.root for key, failure in loads.failures.items()} == failures
    assert loads.found_by_luck.keys() == lucky
    assert loads.essential == essential
    assert loads.links.keys() == set(layout.binaries)
