"""On generated graphs: check accepts what repair writes, the real loader loads it, and show predicts both."""

import os
from pathlib import Path

import pytest

from tests.agreement.graphs import generate
from tests.agreement.predictions import assert_tag_is_predicted, show
from tests.agreement.trial import Trial, built_at
from tests.support.in_process import call_json, codes

# To search further: AGREEMENT_SEEDS=500 pytest tests/agreement/test_generated_graphs.py
GRAPHS = [generate(seed) for seed in range(int(os.environ.get("AGREEMENT_SEEDS", "32")))]
REPAIRABLE = [graph for graph in GRAPHS if not graph.refusal]


def cases(graphs):
    return [pytest.param(graph, id=f"seed{graph.seed}") for graph in graphs]


@pytest.fixture(scope="module")
def trials():
    return {}


@pytest.fixture
def trial(graph, trials, tmp_path_factory):
    """Each graph is compiled and repaired once, for all the tests of it."""
    if graph.seed not in trials:
        trials[graph.seed] = Trial(graph, tmp_path_factory.mktemp(f"seed{graph.seed}-"))
    return trials[graph.seed]


def test_the_seeds_cover_every_kind_of_graph():
    possible = set().union(*(generate(seed).traits for seed in range(1000)))
    assert set().union(*(graph.traits for graph in GRAPHS)) == possible


@pytest.mark.parametrize("graph", cases(graph for graph in GRAPHS if graph.refusal))
def test_repair_refuses_a_graph_that_cannot_work(graph, trial):
    assert graph.refusal in codes(trial.repaired)
    assert not list(trial.root.glob("wheelhouse/*.whl"))


@pytest.mark.parametrize("graph", cases(REPAIRABLE))
def test_check_accepts_what_repair_writes(graph, trial):
    with trial.on_a_users_machine() as installed:
        flags = [*trial.exclude_flags, "--python", installed.python]
        (report,) = call_json("check", trial.repaired["output"], *flags)["wheels"]
    assert not {"missing-library", "unreachable-library", "load-order", "build-path"} & set(codes(report))


@pytest.mark.parametrize("graph", cases(REPAIRABLE))
def test_the_real_loader_loads_what_repair_writes(graph, trial):
    variables = trial.users_variables
    with trial.on_a_users_machine() as installed:
        one_bit_for_each_library = (1 << len(graph.nodes)) - 2
        assert installed.value(env=variables) == one_bit_for_each_library
        files = {built_at(file): file for file in installed.site.glob("p*/**/*.so*")}
        assert files.keys() == {trial.path(node) for node in graph.having("wheel", "host")}
        for library in files.values():  # each also loads when nothing was loaded before it
            installed.run(f"import _ctypes; _ctypes.dlopen({str(library)!r})", variables)


@pytest.mark.parametrize("graph", cases(REPAIRABLE))
def test_each_library_is_loaded_from_where_the_graph_put_it(graph, trial):
    assert loaded_dependencies(trial) == {
        (requester_name(trial, node), trial.needed_as(need)): described(trial, need, need.origin)
        for node in graph.having("wheel", "host")
        for need in node.needs
    } | system_dependencies(trial)


@pytest.mark.parametrize("graph", cases(g for g in REPAIRABLE if not g.having("excluded", "driver")))
def test_preflight_passes_what_repair_writes(graph, trial):
    flags = ["--installer=uv", "--no-index", "--find-links", trial.wheel.parent]
    with trial.on_a_users_machine():
        call_json("preflight", trial.repaired["output"], *flags)


@pytest.mark.parametrize("graph", cases(GRAPHS))
def test_show_predicts_the_tag(graph, trial):
    assert_tag_is_predicted(show(trial.wheel, *trial.deciding_flags), trial.repaired)


@pytest.mark.parametrize("graph", cases(REPAIRABLE))
def test_show_predicts_where_the_real_loader_finds_each_library(graph, trial):
    shown, loaded = shown_dependencies(trial), loaded_dependencies(trial)
    assert {need: shown.get(need) for need in loaded} == loaded
    requesters = {requester_name(trial, node) for node in graph.having("wheel", "host")}
    others = {need: shown[need] for need in shown.keys() - loaded.keys() if need[0] in requesters}
    assert all(origin == "system" for origin, _, _ in others.values()), others


@pytest.mark.parametrize("graph", cases(graph for graph in GRAPHS if graph.having("missing")))
def test_show_names_a_missing_library(graph, trial):
    missing = {name for (_, name), (origin, _, _) in shown_dependencies(trial).items() if origin == "missing"}
    assert missing == {node.name for node in graph.having("missing")}


def shown_dependencies(trial):
    return {
        (tidy(each["requester"]), each["name"]): (each["origin"], tidy(each["path"]), each["provider"])
        for each in show(trial.wheel, *trial.deciding_flags)["dependencies"]
    }


def loaded_dependencies(trial):
    """What the real loader did with the repaired wheel, in the terms that show uses for the original."""
    bindings, found = trial.bindings(), {}
    for node in trial.graph.having("wheel", "host"):
        calls = [(trial.needed_as(need), need.function) for need in node.needs]
        for name, function in calls + [node.system_call[:2]] * bool(node.system_call):
            found[requester_name(trial, node), name] = traced(trial, bindings[trial.path(node), function])
    return found


def traced(trial, file):
    """The origin, path and provider of a file that the loader used."""
    if not file.is_relative_to(trial.root):
        return "system", None, None
    (node,) = (node for node in trial.graph.nodes if trial.path(node) == built_at(file))
    if file.parent == trial.users_folder:
        return described(trial, node, "driver" if node.origin == "driver" else "excluded")
    member = file.relative_to(trial.installed.site).as_posix()
    origin = "provider" if member.startswith("q/") else "wheel" if member in trial.project.files else "host"
    return described(trial, node, origin)


def described(trial, node, origin):
    member = f"{node.folder}/{node.name}"
    if origin == "provider":
        return origin, str(trial.build_environment.site / member), "q"
    return origin, {"wheel": member, "host": str(trial.path(node))}.get(origin), None


def system_dependencies(trial):
    callers = (node for node in trial.graph.having("wheel", "host") if node.system_call)
    return {(requester_name(trial, node), node.system_call[0]): ("system", None, None) for node in callers}


def requester_name(trial, node):
    return described(trial, node, node.origin)[1]


def tidy(path):
    """Normalize a path, since one that was found through `$ORIGIN/..` may keep that spelling."""
    return path and Path(os.path.normpath(path)).as_posix()
