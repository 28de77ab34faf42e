"""Random graphs of shared libraries. A seed gives the same graph every time; `trial.py` compiles it."""

import random
from dataclasses import dataclass, field

from tests.support.project import ARCH

# Each origin's folders. Those of the wheel and of the provider are below site-packages.
FOLDERS = {
    "wheel": ["p", "p/lib", "p/deep/er"],
    "host": ["opt/one", "opt/two"],
    "provider": ["q/lib"],
    "excluded": ["user"],
    "driver": ["user"],
    "missing": ["gone"],
}
# A library that every policy allows, a function of it, and whether glibc 2.17 has the version that is linked.
SYSTEM_CALLS = [
    ("libc.so.6", "getpid", True),
    ("libm.so.6", "cbrt", True),
    ("libz.so.1", "zlibVersion", True),
    ("libc.so.6", "getentropy", False),
    ("libm.so.6", "exp2", False),
]
OLD_PLAT, NEW_PLAT = f"manylinux_2_17_{ARCH}", f"manylinux_2_31_{ARCH}"
_MAY_NEED = {"wheel": set(FOLDERS), "host": set(FOLDERS), "provider": {"provider"}}


@dataclass(eq=False)
class Node:
    """One binary: the extension module or a library."""

    name: str
    origin: str
    folder: str
    function: str
    needs: list = field(default_factory=list, repr=False)
    # Its search path is "right", leads to the "build" folders, is "wrong", or is "none".
    search: str = "right"
    is_runpath: bool = False
    version: str = ""  # the symbol version of its function
    is_absolute: bool = False  # it has no soname, so DT_NEEDED holds its whole path
    has_stale_copy: bool = False  # another build of it lies later in the search path
    is_policy_copy: bool = False  # the wheel's own copy of a library that the policy allows
    exclude: str = ""  # the pattern that leaves it out
    system_call: tuple = ()


@dataclass
class Graph:
    seed: int
    nodes: list  # the extension module is first, and every other one is reached from it
    plat: str
    only_plat: bool
    layout_flags: list  # options of repair that change neither an origin nor the tag

    def having(self, *origins):
        return [node for node in self.nodes if node.origin in origins]

    @property
    def refusal(self):
        """The finding code with which repair must refuse this graph, if any."""
        if self.having("missing"):
            return "missing-library"
        calls = [node.system_call for node in self.having("wheel", "host") if node.system_call]
        if self.plat == OLD_PLAT and not all(is_old for _, _, is_old in calls):
            return "symbol-too-new"
        return None

    @property
    def traits(self):
        """Names for what is special in this graph."""
        if self.refusal:
            return {f"refused for {self.refusal}"}
        traits = {flag.partition("=")[0] for flag in self.layout_flags}
        traits |= {"--plat"} if self.plat else set()
        traits |= {"--only-plat"} if self.only_plat else set()
        for node in self.nodes:
            requesters = [other for other in self.nodes if node in other.needs]
            kind = "RUNPATH" if node.is_runpath else "RPATH"
            holds = {
                f"{node.search} {kind}": node.needs and node.search != "none",
                "no search path": node.needs and node.search == "none",
                f"absolute {node.origin}": node.is_absolute and "/" not in node.exclude,
                f"versioned {node.origin}": node.version and not node.is_policy_copy,
                "policy copy": node.is_policy_copy and not node.version,
                "versioned policy copy": node.is_policy_copy and node.version,
                "excluded by path": "/" in node.exclude and not node.is_absolute,
                "stale copy": node.has_stale_copy,
                "diamond": len(requesters) > 1,
                "cycle": node in _reached_from(node),
            }
            traits |= {trait for trait, is_true in holds.items() if is_true}
            traits |= {f"{requester.origin} needs {node.origin}" for requester in requesters}
        return traits


def generate(seed):
    dice = random.Random(seed)
    nodes = [Node("e.so", "wheel", "p", "e_value")]
    for letter in "abcdfgh"[: dice.randint(3, 7)]:
        _attach(dice, nodes, _library(dice, letter))
    for _ in range(dice.randint(0, 4)):
        requester, target = dice.choice(nodes), dice.choice(nodes[1:])
        if _may_need(requester, target) and target is not requester and target not in requester.needs:
            requester.needs.append(target)
    if dice.random() < 0.15:
        _attach(dice, nodes, Node("libcuda.so.1", "driver", "user", "cuInit"))
    if dice.random() < 0.08:
        _attach(dice, nodes, Node("libgone.so.1", "missing", "gone", "gone_value"))
    for node in nodes:
        if node.origin in ("wheel", "host"):
            node.search = dice.choice(["right", "right", "build", "wrong", "none"])
            node.system_call = dice.choice(SYSTEM_CALLS) if dice.random() < 0.4 else ()
        node.is_runpath = dice.random() < 0.5
    if dice.random() < 0.25:
        _add_policy_copy(dice, nodes)
    plat = dice.choice(["", "", OLD_PLAT, NEW_PLAT])
    return Graph(seed, nodes, plat, bool(plat) and dice.random() < 0.4, _layout_flags(dice, nodes))


def _library(dice, letter):
    origin = dice.choices(["wheel", "host", "provider", "excluded"], [4, 5, 2, 1])[0]
    name = f"lib{letter}{letter}.so{dice.choice(['', '.1', '.2.3'])}"
    node = Node(name, origin, dice.choice(FOLDERS[origin]), f"{letter}_value")
    node.version = f"{letter.upper()}_1.0" if dice.random() < 0.3 else ""
    node.is_absolute = origin != "provider" and dice.random() < 0.15
    node.has_stale_copy = origin == "host" and dice.random() < 0.3
    if origin == "excluded":
        stem = name.partition(".")[0]
        node.exclude = dice.choice([name, name, f"{stem}.*", f"*/{stem}*"])
    return node


def _may_need(requester, target):
    return target.origin in _MAY_NEED.get(requester.origin, ())


def _attach(dice, nodes, library):
    dice.choice([node for node in nodes if _may_need(node, library)]).needs.append(library)
    nodes.append(library)


def _add_policy_copy(dice, nodes):
    """Maybe add the wheel's own copy of an allow-listed library that Python has not already loaded.

    A search path must lead to the copy, or else the system's library would be the right answer.
    """
    name, version = dice.choice([("libICE.so.6", ""), ("libstdc++.so.6", "GLIBCXX_3.4.29")])
    copy = Node(name, "wheel", dice.choice(FOLDERS["wheel"]), "own_value", version=version)
    copy.is_policy_copy = True
    requester = dice.choice([node for node in nodes if node.origin == "wheel"])
    requester.search = dice.choice(["right", "build"])
    requester.needs.append(copy)
    nodes.append(copy)


def _layout_flags(dice, nodes):
    flags = [
        flag for flag in ("--lib-dir=p/vendored", "--strip", "--patcher=patchelf") if dice.random() < 0.15
    ]
    for node in nodes:
        if node.origin == "host" and dice.random() < 0.3:
            flags.append(f"{dice.choice(['--rename', '--keep-name'])}={node.name}")
    return flags


def _reached_from(start):
    reached, waiting = set(), list(start.needs)
    while waiting:
        if (node := waiting.pop()) not in reached:
            reached.add(node)
            waiting += node.needs
    return reached
