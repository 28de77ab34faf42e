"""Standalone script: run one compiler command through sccache, in a way that is safe to share among Pythons.

    compiler_launcher.py SETTINGS_FILE COMPILER ARGUMENT...

It gives the build requirements' headers a path that names no Python version. It adds to the cache key what
sccache leaves out. And if sccache fails in any way, it runs the compiler itself.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from typing import Any, NoReturn

_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C|cu|hip)")
_COMPILES = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_WRITES_DEPENDENCIES = re.compile(r"-M(M?D|P|[FTQ].+)|--generate-(nonsystem-)?dependencies-with-compile")
_NAMES_AN_OUTPUT = {"-o", "--output-file", "-MF", "-MT", "-MQ", "--dependency-output"}
# Build systems try the compiler out in folders with random names, so these would never be found again.
_TRIAL = re.compile(r"CMakeScratch|CMakeTmp|CompilerId|CMakeCUDACompiler|meson-private|conftest\.")
# The assembler reads these files, so the preprocessed text does not change when they do.
_ASSEMBLER_INPUT = re.compile(rb'\.incbin\b|\.include\s*\\"')
_LINE_MARKER = re.compile(rb'^# \d+ "(.*)" ([12])', re.MULTILINE)
_STEERS_ANY_COMPILER = ("GCC_EXEC_PREFIX", "COMPILER_PATH", "SCCACHE_C_")
_STEERS_A_GPU_COMPILER = ("HIPCC_", "HIP_", "HCC_", "NVCC_", "PTXAS_", "CUDAFE_", "OCG_")
_INSIDE = "MANYWHEEL_IN_LAUNCHER"


def main(settings: "dict[str, Any]", command: "list[str]") -> NoReturn:
    """Run the command, through the cache if it compiles one source file."""
    if not command or command[0].startswith("-"):  # such as `sccache --version`
        become([settings["sccache"], *command])
    # nvcc and hipcc start other compilers, which must not come back here.
    os.environ["PATH"] = os.pathsep.join(p for p in os.get_exec_path() if p != settings["wrappers"])
    command = [settings["wrapped"].get(word, word) for word in command]
    command[0] = shutil.which(command[0]) or command[0]
    name = os.path.basename(command[0])
    if name == "rustc":
        become([settings["sccache"], *command] if settings["is_serving"] else command)
    words = with_option_files(command)
    sources = [word for word in words[1:] if _SOURCE.fullmatch(word)]
    is_trial = _TRIAL.search(" ".join([os.getcwd(), *sources]))
    if _INSIDE in os.environ or _COMPILES.isdisjoint(words) or len(sources) != 1 or is_trial:
        become(command)

    words = [stable(word, settings["paths"]) for word in words]
    os.environ.update({key: stable(value, settings["paths"]) for key, value in os.environ.items()})
    os.environ[_INSIDE] = "1"
    is_cxx_as_hip = os.environ.get("HIP_COMPILE_CXX_AS_HIP") != "0" or sources[0].endswith(".cu")
    if name == "hipcc" and is_cxx_as_hip and not sources[0].endswith(".c"):
        words[1:1] = [] if any(word.startswith("-x") for word in words) else ["-x", "hip"]  # as hipcc assumes
    is_for_gpu = name in ("nvcc", "hipcc") or "hip" in words or sources[0].endswith((".cu", ".hip"))
    if settings["is_serving"] and (settings["caches_gpu_code"] or not is_for_gpu):
        try_the_cache(settings, words, sources[0], is_for_gpu)
    become(words)


def try_the_cache(settings: "dict[str, Any]", words: "list[str]", source: str, is_for_gpu: bool) -> None:
    """Exit if sccache produces the object. Otherwise return, and leave any error to the compiler itself."""
    preprocessed = subprocess.run(preprocessing(words), capture_output=True, check=False)
    if preprocessed.returncode:
        return
    if is_for_gpu and (chain := route_to_python(preprocessed.stdout)):
        with open(settings["log"], "a", encoding="ascii") as log:
            log.write(json.dumps([os.path.abspath(path) for path in (source, *chain)]) + "\n")
    with open(source, "rb") as file:  # nvcc's preprocessed text lacks the code that is only for the host
        if _ASSEMBLER_INPUT.search(preprocessed.stdout) or _ASSEMBLER_INPUT.search(file.read()):
            return
    key = key_for(settings["torch"], words, is_for_gpu, preprocessed.stdout)
    variables = {**os.environ, "SCCACHE_C_CUSTOM_CACHE_BUSTER": key}
    cached = subprocess.run([settings["sccache"], *words], capture_output=True, env=variables, check=False)
    if not cached.returncode:
        sys.stdout.buffer.write(cached.stdout)
        sys.stderr.buffer.write(cached.stderr)
        sys.exit(0)


def key_for(torch: str, words: "list[str]", is_for_gpu: bool, preprocessed: bytes) -> str:
    """Hash what can change an object and is not in sccache's own key.

    sccache drops the line numbers from the preprocessed text, although they end up in the debug information.
    """
    steering = _STEERS_ANY_COMPILER + _STEERS_A_GPU_COMPILER * is_for_gpu
    facts = [
        torch,
        *sorted(f"{name}={text}" for name, text in os.environ.items() if name.startswith(steering)),
    ]
    if any(re.search(r"=native\b", word) for word in words):
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            facts += sorted(set(re.findall(r"(?mi)^(?:model|flags|features|cpu part).*", file.read())))
    return hashlib.sha256(ascii(facts).encode() + preprocessed).hexdigest()


def preprocessing(words: "list[str]") -> "list[str]":
    """Turn a compiler command into one that prints the preprocessed source, and writes no file."""
    kept, rest = [], iter(words)
    for word in rest:
        if word in _NAMES_AN_OUTPUT:
            next(rest, None)
        elif not (word in _COMPILES or _WRITES_DEPENDENCIES.fullmatch(word)):
            kept.append(word)
    return [*kept, "-E"]


def route_to_python(preprocessed: bytes) -> "list[str]":
    """Return the headers through which a source includes Python.h, outermost first, or else nothing."""
    stack: list[str] = []
    for path, flag in _LINE_MARKER.findall(preprocessed) if b'/Python.h"' in preprocessed else ():
        if flag == b"2":
            del stack[-1:]
            continue
        stack.append(os.fsdecode(path))
        if path.endswith(b"/Python.h"):
            return stack
    return []


def with_option_files(command: "list[str]") -> "list[str]":
    """Replace each file of options by its contents. CMake puts the include folders in one."""
    words, rest = [command[0]], iter(command[1:])
    for word in rest:
        name = next(rest, "") if word == "--options-file" else word[1:] if word.startswith("@") else None
        if name and os.path.isfile(name):
            with open(name, "rb") as file:
                words += shlex.split(os.fsdecode(file.read()))
        else:
            words += [word, name] if word == "--options-file" and name else [word]
    return words


def stable(text: str, paths: "dict[str, str]") -> str:
    """Replace each folder whose path names a Python version by the link that stands for it."""
    for real, link in paths.items():
        text = text.replace(real, link)
    return text


def become(command: "list[str]") -> NoReturn:
    """Replace this process by a command."""
    try:
        os.execvp(command[0], command)
    except OSError as problem:
        sys.exit(f"{command[0]}: {problem.strerror}")


if __name__ == "__main__":
    with open(sys.argv[1], encoding="ascii") as settings_file:
        main(json.load(settings_file), sys.argv[2:])
