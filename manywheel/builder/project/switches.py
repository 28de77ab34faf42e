"""Find out which of a project's switches do what, by tracing its build scripts with each one changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from manywheel.builder.project.cmake import CMakeScript
from manywheel.builder.project.files import PYPROJECT, Place, ProjectFiles, strings, table
from manywheel.builder.project.setup_py import SETUP_PY, SetupScript
from manywheel.builder.project.trace import CMAKE_OPTION, GPU_PRESENT, Mark, Scenario, Sign, Switch, Trace
from manywheel.catalog import lanes
from manywheel.errors import InputError
from manywheel.gpucode.architectures import CudaArch, fill_in_gpus, parse_cuda_archs

CMAKE_ARGS = "CMAKE_ARGS"
SIGNS = {"cuda": Sign.CUDA, "rocm": Sign.ROCM, "xpu": Sign.XPU}
_WORDS = {"cpu": "cpu", "cuda": "cuda|nvidia|nvcc", "rocm": "hip|rocm|amd", "xpu": "xpu|sycl"}
_GPU_LIST_NAME = re.compile(
    r"(?!.*(CPU|OSX|HOST)).*(ARCH(S|ITECTURES?|_LIST)?|CAPABILIT(Y|IES)|GPU_TARGETS?)"
)
_GPU_IN_LIST = {"cuda": r"(?:sm_)?\d\d?\.?\d[af]?(?:-real)?", "rocm": r"gfx\w+"}
_MOST_SETTINGS_TOGETHER = 4
_MOST_TRIALS = 200  # for one question, so that the time grows no faster than the scripts


class Setting(NamedTuple):
    """A value for a switch, and the line that reads the switch."""

    name: str
    value: str
    place: Place
    is_sure: bool = True


class BuildScripts:
    """A project's setup.py and CMake files."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self._setup, self._cmake = SetupScript(files), CMakeScript(files)
        self._traces: dict[object, Trace] = {}

    @cached_property
    def everything(self) -> Trace:
        """All that a build on Linux can consult and do, whatever its switches say."""
        return self.trace(Scenario())

    @cached_property
    def takes_cmake_args(self) -> bool:
        """Whether the variable CMAKE_ARGS reaches CMake."""
        requirements = strings(table(self.files.pyproject, "build-system").get("requires"))
        is_scikit_build = any(re.match(r"scikit[-_]build", text, re.IGNORECASE) for text in requirements)
        return is_scikit_build or CMAKE_ARGS in self.everything.switches

    @cached_property
    def _runs_cmake(self) -> bool:
        """Whether CMake takes part in the wheel. A project may have CMake files only for its C++ library."""
        settings = (self.files.text(name) for name in (SETUP_PY, PYPROJECT, "setup.cfg"))
        return not self.files.has(SETUP_PY) or bool(
            re.search(r"(?i)cmake|s(ci)?k(it[-_])?build", "".join(settings))
        )

    def scenario(self, accelerator: str, variables: Mapping[str, str] | None = None) -> Scenario:
        """Describe a build with these variables, or by default with those that the builder sets."""
        entry = lanes.load().accelerators.get(accelerator)
        if variables is None:
            variables = {**entry.variables} if entry else {}
            if entry and entry.gpu_variable:
                variables = {
                    **variables,
                    entry.gpu_variable: entry.gpu_separator.join(_usual_gpus(accelerator)),
                }
        cmake = table(self.files.pyproject, "tool", "scikit-build", "cmake")
        defined = {
            CMAKE_OPTION + name: _define(value, variables) for name, value in table(cmake, "define").items()
        }
        passed = " ".join([*strings(cmake.get("args")), variables.get(CMAKE_ARGS, "")])
        passed += " " + variables.get("SKBUILD_CMAKE_ARGS", "").replace(";-", " -")
        options = dict(re.findall(rf"({CMAKE_OPTION}\w+)(?::[A-Z]+)?=[\"']?([^\s\"']*)", passed))
        return Scenario(accelerator, {**defined, **variables, **options})

    def trace(self, scenario: Scenario) -> Trace:
        """Follow the scripts under a scenario."""
        key = (scenario.accelerator, scenario.toolkit, frozenset(scenario.settings.items()))
        if key not in self._traces:
            trace = self._traces[key] = Trace(scenario)
            self._setup.follow(trace)
            if self._runs_cmake:
                self._cmake.follow(trace)
        return self._traces[key]

    def gpu_signs(self, accelerator: str) -> tuple[Sign, ...]:
        """Return the signs that show best whether this project compiles for an accelerator."""
        has = self.everything.found
        if accelerator == "cuda" and has(Sign.GPU_EXTENSION):
            return (Sign.GPU_EXTENSION,)
        if accelerator == "rocm" and not has(Sign.ROCM):
            return (Sign.GPU_EXTENSION,)
        return (SIGNS[accelerator],) if accelerator in SIGNS else ()

    def gpu_switches(self, scenario: Scenario) -> list[Setting]:
        """Return the settings that each make a build compile more for its GPU, likeliest first."""
        signs = self.gpu_signs(scenario.accelerator)
        if not self.everything.found(*signs):
            return []
        before = self.trace(scenario).weight(*signs)
        ranked = []
        for setting, trace in self._trials(scenario):
            if trace.weight(*signs) > before and not self._names_another(setting, scenario.accelerator):
                is_named = bool(re.fullmatch(_WORDS[scenario.accelerator], setting.value.lower()))
                ranked.append(
                    ((-is_named, -trace.weight(*signs)), setting._replace(is_sure=is_named or not before))
                )
        return _first_of_each([setting for _, setting in sorted(ranked, key=lambda pair: pair[0])])

    def asks_for_gpu(self, scenario: Scenario) -> Place | None:
        """Return the place that asks whether the machine has a GPU, if more is compiled when it has one."""
        signs = self.gpu_signs(scenario.accelerator)
        with_gpu = self.trace(changed(scenario, Setting(GPU_PRESENT, "1", Place(""))))
        query = with_gpu.switches.get(GPU_PRESENT)
        return (
            query.place if query and with_gpu.weight(*signs) > self.trace(scenario).weight(*signs) else None
        )

    def cpu_build(self, scenario: Scenario) -> list[Setting] | None:
        """Return the settings with which a GPU project builds binaries but no GPU code, or None."""
        signs = [sign for accelerator in SIGNS for sign in self.gpu_signs(accelerator)]
        if not self.everything.found(*signs):
            return None

        def is_for_cpu(trace: Trace) -> bool:
            return bool(trace.found(Sign.BINARY)) and not trace.found(*signs)

        if is_for_cpu(self.trace(scenario)):
            return []
        return next(([setting] for setting, trace in self._trials(scenario) if is_for_cpu(trace)), None)

    def adding(self, sign: Sign, scenario: Scenario) -> list[Setting]:
        """Return the settings that each make a build do something that it otherwise does not."""
        if self.trace(scenario).found(sign) or not self.everything.found(sign):
            return []
        return _first_of_each([setting for setting, trace in self._trials(scenario) if trace.found(sign)])

    def avoiding(self, sign: Sign, scenario: Scenario) -> list[Setting]:
        """Return the settings that each stop a build from doing something, and still compile as much."""
        return _first_of_each([setting for setting, left in self._reducing(sign, scenario) if not left])

    def avoiding_together(self, sign: Sign, scenario: Scenario) -> list[Setting]:
        """Return a few settings that together stop a build from doing something, or none if no few do."""
        settings: list[Setting] = []
        for _ in range(_MOST_SETTINGS_TOGETHER):
            if steps := self._reducing(sign, changed(scenario, *settings)):
                settings.append(min(steps, key=lambda step: step[1])[0])
        return [] if self.trace(changed(scenario, *settings)).found(sign) else settings

    def _reducing(self, sign: Sign, scenario: Scenario) -> list[tuple[Setting, int]]:
        """Return the settings that compile as much with fewer marks of a sign, and how many each leaves."""
        before = self.trace(scenario)
        if not before.found(sign):
            return []
        kept = (Sign.BINARY, *self.gpu_signs(scenario.accelerator))
        foreign = [each for name, each in SIGNS.items() if name != scenario.accelerator]
        return [
            (setting, len(trace.found(sign)))
            for setting, trace in self._trials(scenario)
            if len(trace.found(sign)) < len(before.found(sign))
            and {*trace.found(*kept)} >= {*before.found(*kept)}
            and {*trace.found(*foreign)} <= {*before.found(*foreign)}
        ]

    def gpu_list(self, accelerator: str) -> Setting | None:
        """Return the project's own switch for its GPU list, with a value that has a {gpus} placeholder."""
        ours = {entry.gpu_variable for entry in lanes.load().accelerators.values()} | {"CUDAARCHS"}
        for switch in self.everything.switches.values():
            is_list = switch.name not in ours and _GPU_LIST_NAME.fullmatch(switch.name)
            if is_list and self._accelerator_of(switch) == accelerator:
                return _gpu_list_setting(switch, accelerator)
        return None

    def gpu_scenario(self, accelerator: str) -> Scenario:
        """Describe a build in which the project's own GPU list is set, if it has one that has no default."""
        scenario, gpu_list = self.scenario(accelerator), self.gpu_list(accelerator)
        if not gpu_list or re.match(
            _GPU_IN_LIST[accelerator], self.everything.switches[gpu_list.name].default
        ):
            return scenario
        gpus = fill_in_gpus(gpu_list.value, _usual_gpus(accelerator), ";")
        return changed(scenario, gpu_list._replace(value=gpus))

    def fixed_gpus(self, scenario: Scenario) -> Setting | None:
        """Return `cuda_arch` for the GPUs that the compiler flags spell out, separated by spaces."""
        trace = self.trace(scenario)
        marks = [mark for mark in trace.found(Sign.CUDA_ARCH) if _cuda_arch(mark)]
        archs = sorted(arch for mark in marks for arch in _cuda_arch(mark))
        gpus = {(arch.gpu, arch.variant): str(arch) for arch in archs}  # 9.0+PTX replaces 9.0
        if not gpus:
            return None
        # A single GPU is often for one special kernel, while the others follow the lane's list.
        is_sure = len(gpus) > 1 and all(trace.marks[mark] for mark in marks)
        return Setting("cuda_arch", " ".join(gpus.values()), marks[0].place, is_sure)

    def _trials(self, scenario: Scenario) -> Iterator[tuple[Setting, Trace]]:
        """Trace a scenario with each likely value of each switch."""
        settings = (
            Setting(switch.name, value, switch.place)
            for switch in self.everything.switches.values()
            if switch.name != GPU_PRESENT and not _GPU_LIST_NAME.fullmatch(switch.name)
            for value in _likely_values(switch)
            if scenario.settings.get(switch.name) != value
        )
        about_gpus_first = sorted(
            settings, key=lambda s: not re.search("CUDA|GPU|HIP|ROCM|BACKEND|BUILD", s.name)
        )
        for setting in islice(about_gpus_first, _MOST_TRIALS):
            yield setting, self.trace(changed(scenario, setting))

    def _accelerator_of(self, switch: Switch) -> str:
        for accelerator, gpu in _GPU_IN_LIST.items():
            if any(re.match(gpu, text) for text in (switch.default, *switch.compared_with)):
                return accelerator
        for accelerator, words in (("rocm", _WORDS["rocm"]), ("cuda", f"{_WORDS['cuda']}|capabilit")):
            if re.search(words, switch.name.lower()):
                return accelerator
        readers = [name for name in _GPU_IN_LIST if switch.name in self.trace(self.scenario(name)).switches]
        return readers[0] if len(readers) == 1 else "cuda" if "GPU" in switch.name else ""

    @staticmethod
    def _names_another(setting: Setting, accelerator: str) -> bool:
        named = [name for name, words in _WORDS.items() if re.fullmatch(words, setting.value.lower())]
        return bool(named) and accelerator not in named


def changed(scenario: Scenario, *settings: Setting) -> Scenario:
    """Return a scenario with some more settings."""
    return replace(scenario, settings={**scenario.settings, **{name: value for name, value, *_ in settings}})


def as_variables(settings: list[Setting]) -> dict[str, str]:
    """Return the environment variables that make these settings. CMake's options share CMAKE_ARGS."""
    options = [f"{name}={value}" for name, value, *_ in settings if name.startswith(CMAKE_OPTION)]
    variables = {name: value for name, value, *_ in settings if not name.startswith(CMAKE_OPTION)}
    return variables | ({CMAKE_ARGS: " ".join(options)} if options else {})


def _likely_values(switch: Switch) -> list[str]:
    usual = ("ON", "OFF") if switch.name.startswith(CMAKE_OPTION) else ("1", "0")
    return list(dict.fromkeys([*switch.compared_with, *usual]))


def _first_of_each(settings: list[Setting]) -> list[Setting]:
    first: dict[str, Setting] = {}
    for setting in settings:
        first.setdefault(setting.name, setting)
    return list(first.values())


def _usual_gpus(accelerator: str) -> tuple[str, ...]:
    catalog = lanes.load()
    newest = list(catalog.accelerators[accelerator].toolkits.values())[-1]
    return newest.gpus.get(catalog.default_arch, ())


def _define(value: object, variables: Mapping[str, str]) -> str:
    """Return a value of scikit-build-core's `cmake.define`, which may name an environment variable."""
    if isinstance(value, dict):
        value = variables.get(str(value.get("env")), value.get("default", ""))
    return {"True": "ON", "False": "OFF"}.get(str(value), str(value))


def _cuda_arch(mark: Mark) -> tuple[CudaArch, ...]:
    try:
        return parse_cuda_archs(mark.text)
    except InputError:
        return ()


def _gpu_list_setting(switch: Switch, accelerator: str) -> Setting:
    """Work out how the project spells its GPUs, from the switch's default and from what is done with it."""
    gpu, is_cmake = _GPU_IN_LIST[accelerator], switch.name.startswith(CMAKE_OPTION)
    shown = re.match(rf"{gpu}([ ,;]){gpu}", switch.default)
    separator = shown[1] if shown else switch.separator if switch.separator in (" ", ",", ";") else ""
    if accelerator == "rocm":
        # A list that is not split goes to --offload-arch as it is, which takes commas.
        example = (separator or (";" if is_cmake else ",")).join(("gfx90a", "gfx942"))
        return Setting(switch.name, f"{{gpus:{example}}}", switch.place)
    sample = next(
        filter(None, (re.match(gpu, text) for text in (switch.default, *switch.compared_with))), None
    )
    first = re.sub(r"\d+\.\d[af]?", "8.0", sample[0]) if sample else "80"
    first = first if "." in first else re.sub(r"\d+[af]?", "80", first)
    example = (separator or ";").join((first, first.replace("8", "9")))
    return Setting(switch.name, f"{{gpus:{example}}}", switch.place, is_cmake or bool(sample and separator))
