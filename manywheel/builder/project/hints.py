"""Name the likely cause when a build of somebody's project goes wrong, and the config line that cures it.

Places are relative to the project's folder. A file that cannot be read or parsed gives no hints.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from manywheel.builder.project.cmake import CMAKE_LISTS
from manywheel.builder.project.files import INCLUDES_END_BY, SOURCE_SUFFIXES, ProjectFiles
from manywheel.builder.project.switches import CMAKE_ARGS, BuildScripts, Setting, as_variables, changed
from manywheel.builder.project.trace import CMAKE_OPTION, GPU_PRESENT, Sign
from manywheel.catalog import lanes

# The extras of NVIDIA's cuda-toolkit package. Headers and CMake targets start with the same words.
_EXTRAS = "cublas|cusparse|cusolver|cufft|curand|nvrtc|nvjitlink|npp|nvjpeg|cufile|cupti|nvtx|nvtoolsext"
_INCLUDE = re.compile(rf'include[ \t]*[<"]({_EXTRAS})', re.IGNORECASE)
_LINK = re.compile(rf"(?:CUDA::|\$\{{CUDA_|\s-l|\s(?=\w+[\s)]))({_EXTRAS})", re.IGNORECASE)


def gpu_gates(project: Path, accelerator: str, variables: Mapping[str, str]) -> list[str]:
    """Return the likely reasons that a build with these variables compiles no kernels, likeliest first."""
    scripts = BuildScripts(ProjectFiles(project))
    scenario = scripts.scenario(accelerator, variables)
    hints = []
    for setting in scripts.gpu_switches(scenario):
        advice = _advice(scripts, "env", setting)
        if setting.name.startswith(CMAKE_OPTION) and scripts.takes_cmake_args and CMAKE_ARGS in variables:
            advice = f"put `{setting.name}={setting.value}` in the target's {CMAKE_ARGS}"
        hints.append(f"{setting.place} compiles GPU code if {_condition(setting)}: {advice}")
    gpu_list, signs = scripts.gpu_list(accelerator), scripts.gpu_signs(accelerator)
    if gpu_list and gpu_list.name not in scenario.settings:
        with_list = scripts.trace(changed(scenario, gpu_list))
        if with_list.weight(*signs) > scripts.trace(scenario).weight(*signs):
            advice = _advice(scripts, "gpu_env", gpu_list)
            hints.append(f"{gpu_list.place} compiles GPU code if {_name(gpu_list)} is set: {advice}")
    if place := scripts.asks_for_gpu(scenario):
        cure = "" if hints else ": make it also accept FORCE_CUDA=1, which manywheel sets"
        hints.append(f"{place} asks {GPU_PRESENT}, which is false on a build machine with no GPU{cure}")
    return hints


def force_build_switches(project: Path) -> list[str]:
    """Return the switches that stop setup.py from downloading a prebuilt wheel."""
    scripts = BuildScripts(ProjectFiles(project))
    return [
        f"{setting.place} builds from source if {_condition(setting)}: {_advice(scripts, 'env', setting)}"
        for setting in scripts.avoiding(Sign.WHEEL_DOWNLOAD, scripts.scenario("cuda"))
    ]


def gpu_list_settings(project: Path, accelerator: str, toolkit: str = "") -> list[str]:
    """Return where the project takes its GPU list from. `toolkit` is the version of CUDA, if it is known."""
    if accelerator not in lanes.load().accelerators:
        return []
    scripts = BuildScripts(ProjectFiles(project))
    scenario, hints = scripts.gpu_scenario(accelerator), []
    enabling = scripts.gpu_switches(scenario)[:1]
    if gpu_list := scripts.gpu_list(accelerator):
        advice = _advice(scripts, "gpu_env", gpu_list, *enabling)
        hints.append(f"{gpu_list.place} takes its GPU list from {_name(gpu_list)}: {advice}")
    fixed = scripts.fixed_gpus(replace(changed(scenario, *enabling), toolkit=toolkit))
    if fixed and accelerator == "cuda":
        line = f"cuda_arch: [{fixed.value.replace(' ', ', ')}]"
        hints.append(f"{fixed.place} names the GPUs that it compiles for: set `{line}` on the target")
    return hints


def cuda_libraries(project: Path) -> set[str]:
    """Return the extras of NVIDIA's cuda-toolkit package that the sources include or CMake links."""
    files, found = ProjectFiles(project), set()
    for path in files.sources:
        if path.endswith(SOURCE_SUFFIXES):
            found.update(_INCLUDE.findall(files.text(path, INCLUDES_END_BY)))
        elif path.endswith((CMAKE_LISTS, ".cmake")):
            found.update(_LINK.findall(re.sub(r'#.*|"[^"\n]* [^"\n]*"', "", files.text(path))))
    return {name.lower().replace("nvtoolsext", "nvtx") for name in found}


def _name(setting: Setting) -> str:
    option = setting.name.removeprefix(CMAKE_OPTION)
    return option if option == setting.name else f"the CMake option {option}"


def _condition(setting: Setting) -> str:
    return f"{_name(setting)} is {setting.value}"


def _advice(scripts: BuildScripts, key: str, setting: Setting, *others: Setting) -> str:
    """Say how to make a setting. A target has one CMAKE_ARGS, so that also holds `others`."""
    if setting.name.startswith(CMAKE_OPTION) and not scripts.takes_cmake_args:
        return f"make the build pass {setting.name} to CMake"
    (name,) = as_variables([setting])
    value = as_variables([*others, setting])[name]
    return f"add `{key}: {{{name}: {json.dumps(value, ensure_ascii=False)}}}` to the target"
