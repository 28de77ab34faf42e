"""Run one fuzz target in this process, which an input may kill. The current folder is scratch space."""

from __future__ import annotations

import random
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

_REPOSITORY = str(Path(__file__).parents[1])
_MEMORY_MB = 1024
_SECONDS_FOR_ONE_INPUT = 10


class _Recorder:
    """Runs a target, and prints and saves the first input for each distinct failure."""

    def __init__(self, name: str, target: Callable[[bytes], None], findings: Path) -> None:
        self._name, self._target, self._findings = name, target, findings
        self.failures: set[object] = set()

    def run(self, data: bytes) -> None:
        try:
            self._target(data)
        except Exception as problem:
            frames = traceback.extract_tb(problem.__traceback__)
            ours = [
                frame
                for frame in frames
                if frame.filename.startswith(_REPOSITORY) and "-packages" not in frame.filename
            ]
            if (kind := (type(problem), ours[-1].filename, ours[-1].lineno)) not in self.failures:
                self.failures.add(kind)
                (saved := self._findings / f"{self._name}-failure-{len(self.failures)}").write_bytes(data)
                traceback.print_list(ours[-6:])
                print(f"{problem!r:.500}\nThe input is in {saved}\n", file=sys.stderr)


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
    arguments = [sys.argv[0], *(f"-{key}={value}" for key, value in flags.items()), str(corpus)]
    atheris.Setup(arguments, _Recorder(name, TARGETS[name], findings).run)
    atheris.Fuzz()


def seeded(name: str, runs: int, findings: Path) -> int:
    """Fuzz a target repeatably. Print and save each distinct failure, and return their number."""
    from fuzz.mutator import mutate
    from fuzz.seeds import SEEDS
    from fuzz.targets import TARGETS

    seeds, choices = SEEDS[name](), random.Random(0)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_MB << 20, _MEMORY_MB << 20))
    signal.signal(signal.SIGPROF, _too_slow)
    recorder = _Recorder(name, TARGETS[name], findings)
    for run in range(-len(seeds), runs):
        data = seeds[run] if run < 0 else mutate(choices.choice(seeds), choices)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_ONE_INPUT)  # of CPU, so a busy machine does no harm
        recorder.run(data)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{name}: {runs} runs, {len(recorder.failures)} distinct failures")
    return len(recorder.failures)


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
