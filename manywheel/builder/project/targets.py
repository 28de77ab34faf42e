"""Draft a config's targets, each with the switches and the GPU list that the project's scripts need."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from manywheel.builder.project.cibuildwheel import USUAL_ARCHITECTURES, Cibuildwheel
from manywheel.builder.project.draft import ITEM, Line, note, section
from manywheel.builder.project.files import PYPROJECT
from manywheel.builder.project.switches import CMAKE_ARGS, SIGNS, BuildScripts, Setting, as_variables, changed
from manywheel.builder.project.trace import CMAKE_OPTION, GPU_PRESENT, Scenario, Sign
from manywheel.catalog import lanes
from manywheel.catalog.torch_releases import released
from manywheel.catalog.variants import series
from manywheel.errors import InputError
from manywheel.gpucode.architectures import parse_cuda_archs, parse_rocm_archs
from manywheel.text import first_few

_SUFFIXES = {".cu": "cuda", ".hip": "rocm", ".sycl": "xpu"}
_GPU_WORDS = r"(?i)\.(cu|hip|sycl)\b|cuda|nvcc|hipcc|rocm|sycl"
_BUILD_FILE = re.compile(
    r"(^|/)(meson\.\w+|Makefile|CMakeLists\.txt|Cargo\.toml|(setup|\w*build\w*)\.(py|rs))$"
)
_ONE_GPU = {"cuda": "9.0", "rocm": "gfx942"}  # which every toolkit in the catalog can compile for


@dataclass
class Target:
    """One accelerator that the project can be built for."""

    accelerator: str
    scenario: Scenario  # with the settings that are sure
    settings: list[tuple[Setting, str]]  # each with what it does
    doubt: str = ""  # if it is not empty, the target is only suggested


def _build_files(scripts: BuildScripts) -> list[str]:
    return [PYPROJECT, *filter(_BUILD_FILE.search, scripts.files.sources)]


class TargetDrafter:
    """Decides which targets a project gets, and writes them and the variables that they share."""

    def __init__(self, scripts: BuildScripts, cibuildwheel: Cibuildwheel, torch: str) -> None:
        self._scripts, self._cibuildwheel, self._torch = scripts, cibuildwheel, torch
        self._gpu_variables = {
            entry.gpu_variable for entry in lanes.load().accelerators.values() if entry.gpu_key
        }
        self._variables = {
            name: text
            for name, text in cibuildwheel.variables().items()
            if "$" not in text and "`" not in text and name not in self._gpu_variables
        }
        self.targets = self._find_targets()

    def shared_lines(self) -> list[Line]:
        """Return the top-level `env`: cibuildwheel's variables, and the switches that every target needs."""
        lines, place = [], self._cibuildwheel.place_of("environment")
        switches = self._scripts.everything.switches
        for name, text in self._cibuildwheel.variables().items():
            if name in self._variables:
                switch = switches.get(name) or switches.get(CMAKE_OPTION + name)
                if switch and (others := [value for value in switch.compared_with if value != text]):
                    lines.append(note(f"{switch.place} also compares {name} with {first_few(others, 5)}."))
                lines.append(Line(name, text, f"from {place}"))
            elif name not in self._gpu_variables:
                lines.append(
                    note(f"{place} sets {name}={text}. Nothing is expanded here, so write the result.")
                )
        lines += self._variable_lines(self._shared_settings())
        if jobs := switches.get("MAX_JOBS"):
            why = f"{jobs.place} reads this. Fewer compilers at once need less memory."
            lines.append(Line("MAX_JOBS", "2", why, is_sure=False))
        scripts, first = self._scripts, self.targets[0].scenario
        for mark in scripts.trace(first).found(Sign.HOST_CPU_ONLY)[:1]:
            lines.append(
                note(f"{mark.place} may compile with {mark.text}, and the wheel would crash on older CPUs.")
            )
        return section("env", lines)

    def target_lines(self) -> list[Line]:
        """Return the items of `targets`."""
        return [item for target in self.targets for item in self._items(target)]

    def _find_targets(self) -> list[Target]:
        scripts = self._scripts
        with_sources = {_SUFFIXES.get(os.path.splitext(path)[1]) for path in scripts.files.sources}
        signs = {name: scripts.everything.found(sign) for name, sign in SIGNS.items()}
        signs["cuda"] += scripts.everything.found(Sign.GPU_EXTENSION)
        found = [name for name in SIGNS if signs[name] or name in with_sources]
        targets = []
        # Where the scripts show no GPU build, a source file is only a sign if some build file speaks of one.
        is_stray = not (any(signs.values()) or scripts.files.find(_GPU_WORDS, *_build_files(scripts)))
        if is_stray or not found:
            targets.append(self._target("cpu", []))
        elif (settings := scripts.cpu_build(self._scenario("cpu"))) is not None:
            targets.append(
                self._target("cpu", [(setting, "leaves out the GPU code") for setting in settings])
            )
        for name in found:
            enabling = scripts.gpu_switches(self._scenario(name))
            # Once the likeliest switch is set, the others matter only if they compile still more.
            first = [setting for setting in enabling[:1] if setting.is_sure]
            more = scripts.gpu_switches(changed(self._scenario(name), *first))[:3]
            settings = first + [setting._replace(is_sure=False) for setting in more]
            target = self._target(name, [(setting, "compiles the GPU code") for setting in settings])
            if is_stray:
                file = next(p for p in scripts.files.sources if _SUFFIXES.get(os.path.splitext(p)[1]) == name)
                target.doubt = f"{file} is {name} code, but no build file mentions it."
            elif name not in with_sources and name != found[0]:
                target.doubt = f"{signs[name][0].place} can also build for {name}."
            targets.append(target)
        return targets

    def _scenario(self, accelerator: str) -> Scenario:
        scenario = self._scripts.gpu_scenario(accelerator)
        return self._scripts.scenario(accelerator, {**scenario.settings, **self._variables})

    def _target(self, accelerator: str, settings: list[tuple[Setting, str]]) -> Target:
        scripts = self._scripts
        scenario = changed(
            self._scenario(accelerator), *(setting for setting, _ in settings if setting.is_sure)
        )
        for sign, effect in (
            (Sign.WHEEL_DOWNLOAD, "skips its download of a prebuilt wheel"),
            (Sign.HOST_CPU_ONLY, "compiles for other CPUs than the build machine's"),
        ):
            for setting in scripts.avoiding(sign, scenario)[:1]:
                settings.append((setting, effect))
                scenario = changed(scenario, setting)
        optional = [
            *((setting, "uses OpenMP") for setting in scripts.adding(Sign.OPENMP, scenario)[:1]),
            *(
                (setting, "leaves out debug information")
                for setting in scripts.avoiding(Sign.DEBUG_INFO, scenario)[:1]
            ),
            # The project may choose that code at run time, so this is only a suggestion.
            *(
                (setting, "leaves out AVX-512, which crashes on many CPUs,")
                for setting in scripts.avoiding_together(Sign.AVX512, scenario)
            ),
        ]
        settings += [(setting._replace(is_sure=False), effect) for setting, effect in optional]
        return Target(accelerator, scenario, settings)

    def _shared_settings(self) -> list[tuple[Setting, str]]:
        """Return the settings that all targets have. CMake's options stay with each target's CMAKE_ARGS."""
        first, *others = self.targets
        return [
            pair
            for pair in first.settings
            if all(pair in other.settings for other in others) and not pair[0].name.startswith(CMAKE_OPTION)
        ]

    def _items(self, target: Target) -> Iterator[Line]:
        """Yield a target, or one for each toolkit version if they compile for different GPUs."""
        entry = lanes.load().accelerators[target.accelerator]
        by_gpus: dict[Setting | None, list[str]] = {}
        for version in self._versions(entry):
            fixed = self._scripts.fixed_gpus(replace(target.scenario, toolkit=version))
            by_gpus.setdefault(fixed if entry.has_ptx else None, []).append(version)
        architectures = self._architectures(entry)
        for fixed, versions in by_gpus.items():
            lines = [Line("accelerator", entry.name)]
            lines += [Line("version", versions)] if entry.versioned else []
            lines += [Line("arch", architectures)] if architectures != [lanes.load().default_arch] else []
            lines += self._image_lines(target, architectures)
            lines += self._gpu_lines(target, entry, fixed) if entry.gpu_key else []
            lines += self._own_variables(target)
            yield Line(ITEM, why=target.doubt, is_sure=not target.doubt, children=lines)

    def _versions(self, entry: lanes.Accelerator) -> list[str]:
        """Return the oldest version of each major that torch is built for, or that a recent torch is."""
        catalog = lanes.load()
        recent = [catalog.torch[key] for key in released(catalog.torch)[-3:]]
        own = catalog.torch_releases.get(series(self._torch), recent[-1]) if self._torch else None
        usual = {variant for release in ([own] if own else recent) for variant in release.variants}
        versions = [version for version in entry.toolkits if entry.label(version) in usual]
        oldest_of_each_major = {version.partition(".")[0]: version for version in reversed(versions)}
        return list(reversed(oldest_of_each_major.values())) or list(entry.toolkits)[:1]

    def _architectures(self, entry: lanes.Accelerator) -> list[str]:
        default = lanes.load().default_arch
        listed = self._cibuildwheel.architectures() or (USUAL_ARCHITECTURES if entry.name == "cpu" else ())
        pythons = lanes.load().pythons
        built = [
            arch for arch in listed if any(self._cibuildwheel.builds(python, arch) for python in pythons)
        ]
        return [arch for arch in built or listed if arch in entry.images] or [default]

    def _image_lines(self, target: Target, architectures: Sequence[str]) -> list[Line]:
        """Return cibuildwheel's image. It is sure only for a plain package, since it may lack a toolkit."""
        lines = self._cibuildwheel.image(architectures)
        if [other.accelerator for other in self.targets] == ["cpu"] and not self._torch:
            return lines
        return [replace(line, is_sure=False) for line in lines if line.key == "image"]

    def _gpu_lines(self, target: Target, entry: lanes.Accelerator, fixed: Setting | None) -> Iterator[Line]:
        trace = self._scripts.trace(target.scenario)
        marks = [mark for mark in trace.found(Sign.NAMED_GPU) if mark.text.startswith("gfx") != entry.has_ptx]
        named = list(dict.fromkeys(mark.text for mark in marks))
        if fixed and fixed.is_sure:
            if self._scripts.gpu_list(entry.name):
                yield note(f"{fixed.place} has flags for these GPUs only. Fewer of them build faster.")
            elif fixed.place.file.endswith(".py"):
                why = "To build faster, list fewer, and let `prune_archs` drop the other flags."
                yield note(f"{fixed.place} has flags for these GPUs. {why}")
                yield Line(entry.gpu_key, fixed.value.split())
                yield Line("build", {"prune_archs": True}, is_sure=False)
                return
            else:
                yield note(f"{fixed.place} compiles for these GPUs, even if `{entry.gpu_key}` lists fewer.")
            yield Line(entry.gpu_key, fixed.value.split())
        elif listed := self._listed_gpus(entry):
            yield note("Fewer GPUs build faster.")
            yield Line(entry.gpu_key, listed, f"from {self._cibuildwheel.place_of('environment')}")
        elif fixed:
            why = f"{fixed.place} has flags for these GPUs. The default is PyTorch's list."
            yield Line(entry.gpu_key, fixed.value.split(), why, is_sure=False)
        elif len(named) > 1 and not entry.has_ptx:
            yield Line(entry.gpu_key, named, f"named at {marks[0].place}")
        else:
            why = "The default is PyTorch's list of GPUs. One GPU builds much faster."
            why += (
                f" {marks[0].place} has more code if the list names {first_few(named, 5)}." if named else ""
            )
            yield Line(entry.gpu_key, [_ONE_GPU.get(entry.name, "")], why, is_sure=False)
        signs = self._scripts.gpu_signs(entry.name)
        if not trace.found(*signs) and (place := self._scripts.asks_for_gpu(target.scenario)):
            yield note(
                f"{place} asks {GPU_PRESENT}, and a build has no GPU. Make it accept FORCE_CUDA=1 too."
            )

    def _listed_gpus(self, entry: lanes.Accelerator) -> list[str]:
        """Return the GPUs that cibuildwheel's settings give in torch's variable, if they are valid."""
        text = self._cibuildwheel.variables().get(entry.gpu_variable, "")
        try:
            return (
                [*map(str, parse_cuda_archs(text) if entry.has_ptx else parse_rocm_archs(text))]
                if text
                else []
            )
        except InputError:
            return []

    def _own_variables(self, target: Target) -> list[Line]:
        """Return a target's `env` and `gpu_env`."""
        shared = self._shared_settings()
        settings = [pair for pair in target.settings if pair not in shared]
        if gpu_list := self._scripts.gpu_list(target.accelerator):
            settings.append((gpu_list, "gets its list of GPUs"))
        lines = self._variable_lines(settings)
        with_gpus = [line for line in lines if "{gpus" in str(line.value)]
        taken = {line.key for line in with_gpus if line.is_sure}
        plain = [line for line in lines if line not in with_gpus and line.key not in taken]
        return [*section("env", plain), *section("gpu_env", with_gpus)]

    def _variable_lines(self, settings: Sequence[tuple[Setting, str]]) -> list[Line]:
        lines, options = [], []
        # CMAKE_ARGS is one line, so it is a suggestion only if it has nothing that is sure.
        is_sure = any(setting.is_sure for setting, _ in settings if setting.name.startswith(CMAKE_OPTION))
        for setting, effect in settings:
            why = f"{setting.place} {effect} with this"
            if not setting.name.startswith(CMAKE_OPTION):
                lines.append(
                    Line(setting.name, setting.value, why + "." * (not setting.is_sure), setting.is_sure)
                )
            elif setting.is_sure == is_sure and self._scripts.takes_cmake_args:
                options.append((setting, effect))
            else:
                way = (
                    f"Add that to {CMAKE_ARGS}"
                    if self._scripts.takes_cmake_args
                    else "Make the build pass it on"
                )
                lines.append(note(f"{setting.place} {effect} with {setting.name}={setting.value}. {way}."))
        if options:
            passed = as_variables([setting for setting, _ in options])[CMAKE_ARGS]
            text = f"{self._variables.get(CMAKE_ARGS, '')} {passed}".strip()
            reasons: dict[str, str] = {}
            for setting, effect in options:
                reasons.setdefault(effect, f"{setting.place} {effect}")
            why = ", and ".join(reasons.values())
            lines.append(Line(CMAKE_ARGS, text, f"{why} with this" + "." * (not is_sure), is_sure))
        return lines
