"""Run one fuzz target in this process, which an input may kill. The current folder is scratch space."""

from __future__ import annotations

import random
import resource
import signal
import sys
import traceback
from pathlib import Path

_MEMORY_MB = 1024
_SECONDS_FOR_ONE_INPUT = 10


def guided(name: str, seconds: int, findings: Path) -> None:
    """Fuzz a target with atheris, which follows coverage."""
    import atheris

    with atheris.instrument_imports(include=["manywheel"]):
        import manywheel.check.job
        import manywheel.repair.job  # noqa: F401 (the API imports its jobs late)
        from fuzz.seeds import SEEDS
        from fuzz.targets import TARGETS

    corpus = findings / f"corpus-{name}"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": seconds,
        "timeout": _SECONDS_FOR_ONE_INPUT,
        "rss_limit_mb": _MEMORY_MB,
        "artifact_prefix": f"{findings}/{name}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup(
        [sys.argv[0], *(f"-{key}={value}" for key, value in flags.items()), str(corpus)], TARGETS[name]
    )
    atheris.Fuzz()


def seeded(name: str, runs: int, findings: Path) -> int:
    """Fuzz a target repeatably. Print and save each distinct failure, and return their number."""
    from fuzz.mutator import mutate
    from fuzz.seeds import SEEDS
    from fuzz.targets import TARGETS

    seeds, choices = SEEDS[name](), random.Random(0)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_MB << 20, _MEMORY_MB << 20))
    signal.signal(signal.SIGPROF, _too_slow)
    seen = set()
    for run in range(-len(seeds), runs):
        data = seeds[run] if run < 0 else mutate(choices.choice(seeds), choices)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_ONE_INPUT)  # of CPU, so a busy machine does no harm
        try:
            TARGETS[name](data)
        except Exception as problem:
            ours = [
                frame for frame in traceback.extract_tb(problem.__traceback__) if "-packages" not in frame[0]
            ]
            if (kind := (type(problem), ours[-1].filename, ours[-1].lineno)) not in seen:
                seen.add(kind)
                (saved := findings / f"{name}-run-{run}").write_bytes(data)
                traceback.print_list(ours[-6:])
                print(f"{problem!r:.500}\nThe input is in {saved}\n", file=sys.stderr)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{name}: {runs} runs, {len(seen)} distinct failures")
    return len(seen)


def replay(name: str, inputs: list[Path]) -> None:
    """Run a target on saved inputs."""
    from fuzz.targets import TARGETS

    for path in inputs:
        TARGETS[name](path.read_bytes())


def _too_slow(*_: object) -> None:
    raise RuntimeError(f"one input took more than {_SECONDS_FOR_ONE_INPUT} seconds")


if __name__ == "__main__":
    mode, target, *rest = sys.argv[1:]
    if mode == "replay":
        replay(target, [*map(Path, rest)])
    else:
        sys.exit(bool({"guided": guided, "seeded": seeded}[mode](target, int(rest[0]), Path(rest[1]))))
