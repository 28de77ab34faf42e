"""Standalone script: run one compiler command through sccache, in a way that is safe to share among Pythons.

    compiler_launcher.py SETTINGS_FILE COMPILER ARGUMENT...

It gives the build requirements' headers a path that names no Python version. It adds to the cache key what
sccache leaves out. And if sccache fails in any way, it runs the compiler itself.

For nvcc and hipcc, the whole key is made here, and sccache is given a stand-in for the compiler that runs the
real command. sccache would otherwise replay nvcc's inner steps one by one, which makes a hit several times
slower and breaks with each new toolkit. It would also compile hipcc's .cpp files for the host alone.
"""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from typing import Any, NoReturn

_GPU_COMPILERS = ("nvcc", "hipcc")
_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C|cu|hip)")
_COMPILES = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_OBJECT, _DEPENDENCY_FILE = ("-o", "--output-file"), ("-MF", "--dependency-output")
_NAMES_AN_OUTPUT = (*_OBJECT, *_DEPENDENCY_FILE, "-MT", "-MQ", "--dependency-target-name")
_LISTS_DEPENDENCIES = re.compile(r"-M(M?D|P|[FTQ].+)|--generate-(nonsystem-)?dependencies-with-compile")
_INCLUDE_FOLDER = ("-I", "-isystem", "-iquote", "--include-path", "--system-include")
# With these, a GPU compiler writes or reads more than its object and its sources.
_HAS_SIDE_EFFECTS = re.compile(
    r"(^|[,= '\"])--?(keep|save-temps|time\b|f?(profile|coverage|test-coverage|dump|module)|gsplit-dwarf|M)"
)
_KEEPS_ITS_FOLDER = re.compile(r"-g|-G|--debug|--device-debug|-lineinfo|--generate-line-info")
# Build systems try the compiler out in folders with random names, so these would never be found again.
_TRIAL = re.compile(r"CMakeScratch|CMakeTmp|CompilerId|meson-private|conftest\.")
# The assembler reads these files, so the preprocessed text does not change when they do.
_ASSEMBLER_INPUT = re.compile(rb'\.inc(?:bin\b|lude\s*\\")')
_ONLY_SEEN_EXPANDED = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__", b"incbin", b'.include \\"')
_WAS_KILLED = re.compile(rb"Killed signal terminated|died due to signal 9|command: Killed")
_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)" ([12])')
_NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_THREADS = re.compile(r"[\s\0](--threads|-t)[\s\0=]*\d+(?![^\s\0])")
_PARTS_OF_GCC = ("specs", "as", "cc1", "cc1plus")
_STEERS_ANY_COMPILER = ("GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS", "SCCACHE_C_")
_STEERS_A_GPU_COMPILER = ("HIPCC_", "HIP_", "HCC_", "NVCC_", "PTXAS_", "CUDAFE_", "OCG_", "NVVM")
_INSIDE = "MANYWHEEL_IN_LAUNCHER"


class UncacheableError(Exception):
    """The command must run without the cache. If it is wrong, the compiler will say so itself."""


def main(settings: "dict[str, Any]", command: "list[str]") -> NoReturn:
    """Run the command, through the cache if it compiles one source file."""
    if not command or command[0].startswith("-"):  # such as `sccache --version`
        become([settings["sccache"], *command])
    # nvcc and hipcc start other compilers, which must not come back here.
    os.environ["PATH"] = os.pathsep.join(p for p in os.get_exec_path() if p != settings["wrappers"])
    command = [settings["wrapped"].get(word, word) for word in command]
    command[0] = shutil.which(command[0]) or command[0]
    if os.path.basename(command[0]) == "rustc":
        with contextlib.suppress(UncacheableError):
            if settings["is_serving"] and "-" not in command:  # its input could not be read twice
                finish(run([settings["sccache"], *command]))
        become(command)
    try:
        words = with_option_files(command)
    except UncacheableError:
        become(command)
    sources = [word for word in without(words, _NAMES_AN_OUTPUT)[1:] if _SOURCE.fullmatch(word)]
    # CMake's trial of nvcc takes a second. Its source has a fixed path, and nvcc's key has no folder in it.
    folders = [] if os.path.basename(command[0]) in _GPU_COMPILERS else [os.getcwd()]
    is_trial = _TRIAL.search(" ".join([*folders, *map(os.path.abspath, sources)]))
    if _INSIDE in os.environ or _COMPILES.isdisjoint(words) or len(sources) != 1 or is_trial:
        become(command)

    words = [stable(word, settings["paths"]) for word in words]
    os.environ.update({name: stable(value, settings["paths"]) for name, value in os.environ.items()})
    os.environ[_INSIDE] = "1"
    try:
        if settings["is_serving"]:
            finish(Compilation(settings, words, stable(sources[0], settings["paths"])).through_the_cache())
    except (UncacheableError, OSError) as reason:
        record(settings, source=os.path.abspath(sources[0]), uncached=str(reason))
    become(words)


class Compilation:
    """A command that compiles one source file into one object."""

    def __init__(self, settings: "dict[str, Any]", words: "list[str]", source: str) -> None:
        self._settings, self._words, self._source = settings, words, source
        self._name = os.path.basename(words[0])
        self._is_for_gpu = self._name in _GPU_COMPILERS or source.endswith((".cu", ".hip")) or "hip" in words
        self._key = hashlib.sha256()
        self._headers: dict[str, None] = {}

    def through_the_cache(self) -> "subprocess.CompletedProcess[bytes]":
        """Produce the object and return the compiler's output, or raise UncacheableError."""
        words, variables = self._words, dict(os.environ)
        is_stood_in_for = self._name in _GPU_COMPILERS
        self._hash_preprocessed_source()
        self._hash_surroundings()
        self._hash_files(self._files_named_by_flags())
        if is_stood_in_for:
            self._hash_command()
            variables["MANYWHEEL_COMPILE"] = " ".join(map(shlex.quote, words))
            stand_in = self._settings["stand_in"]
            with open(f"{stand_in}-{os.getpid()}.c", "w", encoding="ascii") as source:
                source.write(f"int key_{self._key.hexdigest()};\n")
            words = [stand_in, "-c", source.name, "-o", self._value_of(_OBJECT)]
        variables["SCCACHE_C_CUSTOM_CACHE_BUSTER"] = self._key.hexdigest()
        done = run([self._settings["sccache"], *words], variables)
        if is_stood_in_for and any(map(_LISTS_DEPENDENCIES.fullmatch, self._words)):
            self._write_dependency_file()
        return done

    def _hash_preprocessed_source(self) -> None:
        """Hash it with its line numbers, which sccache drops although they are in the debug information."""
        route: list[str] = []
        for command in self._preprocessor_commands():
            text = preprocess(command)
            self._key.update(text)
            if self._is_for_gpu:
                markers = [(os.fsdecode(path), flag) for path, flag in _LINE_MARKER.findall(text)]
                self._headers.update(
                    (path, None) for path, flag in markers if flag == b"1" and path[0] != "<"
                )
                route = route or route_to_python(markers)
            if _ASSEMBLER_INPUT.search(text):
                raise UncacheableError("it embeds a file through the assembler")
        if route:
            record(self._settings, route=[os.path.abspath(path) for path in (self._source, *route)])

    def _preprocessor_commands(self) -> "list[list[str]]":
        """List the commands that print all that the compiler will see."""
        words = [w for w in without(self._words, _NAMES_AN_OUTPUT) if not _LISTS_DEPENDENCIES.fullmatch(w)]
        if self._name != "nvcc":
            return [[*(word for word in words if word not in _COMPILES), "-E"]]
        # `nvcc -E` shows the code for one GPU alone. Its plan has a pass for the host and one for each GPU.
        # With --threads, the order of its lines would change from one run to the next.
        words = _THREADS.sub("", "\0".join(words)).split("\0")
        added = {name: _THREADS.sub("", f" {os.environ[name]}") for name in _NVCC_FLAGS if name in os.environ}
        plan = os.fsdecode(run([*words, "--dryrun"], {**os.environ, **added}).stderr)
        passes = [shlex.split(line) for line in re.findall(r'(?m)^#\$ (.* -E .*) -o "', plan)]
        if not passes:
            raise UncacheableError("nvcc only hands it on to the C++ compiler")
        self._hash(run([passes[0][0], "--version"]).stdout)
        for folder in re.findall(r"(?m)^#\$ (?:_HERE_|CICC_PATH)=(.*)$", plan):  # they can be upgraded apart
            tools = (os.path.join(folder, name) for name in ("cicc", "ptxas", "cudafe++", "fatbinary"))
            self._hash([os.path.getsize(tool) for tool in tools if os.path.exists(tool)])
        return passes

    def _hash_surroundings(self) -> None:
        """Hash what else can change an object, and is not in sccache's own key."""
        steering = _STEERS_ANY_COMPILER + _STEERS_A_GPU_COMPILER * self._is_for_gpu
        variables = sorted(item for item in os.environ.items() if item[0].startswith(steering))
        self._hash([self._settings["torch"], variables])
        flags = ascii([self._words, variables])
        if re.search(r"(?<!-m)(arch|architecture)\W+native", flags):
            raise UncacheableError("it is compiled for the GPUs of this machine")
        if re.search(r"-m\w+=native", flags):
            with open("/proc/cpuinfo", "rb") as file:
                self._hash(
                    sorted(set(re.findall(rb"(?mi)^(?:model|flags|features|cpu part).*", file.read())))
                )

    def _hash_command(self) -> None:
        """Hash a GPU compiler, its flags apart from the include folders, and each file that it reads."""
        kept, flags = self._essential_words(), self._flags()
        for flag in filter(_HAS_SIDE_EFFECTS.search, flags):
            raise UncacheableError(f"{flag} involves other files than the object and its sources")
        version = run([kept[0], "--version"]).stdout
        folder = os.getcwd() if any(map(_KEEPS_ITS_FOLDER.match, flags)) else ""
        self._hash([kept, version, os.path.abspath(self._source), folder])
        self._hash_files([self._source, *self._headers])  # the preprocessed text can lack OpenMP's pragmas

    def _essential_words(self) -> "list[str]":
        """Return the command without its outputs and include folders."""
        kept = without(self._words, (*_NAMES_AN_OUTPUT, *_INCLUDE_FOLDER))
        return [w for w in kept if not (w.startswith(_INCLUDE_FOLDER) or _LISTS_DEPENDENCIES.fullmatch(w))]

    def _flags(self) -> "list[str]":
        """Return the flags whose effect does not show in the preprocessed text."""
        added = " ".join(os.environ.get(name, "") for name in _NVCC_FLAGS if self._name == "nvcc").split()
        return [w for w in (*self._essential_words()[1:], *added) if w != self._source and w[:2] != "-D"]

    def _files_named_by_flags(self) -> "list[str]":
        """List files such as gcc's specs, a plugin or a profile, and what gcc takes from a -B folder."""
        text = "\0".join(self._flags())
        folders = re.findall(r"(?:^|[=,\0])-B\0?([^,\0]+)", text)
        found = [os.path.join(folder, name) for folder in folders for name in _PARTS_OF_GCC]
        return list(filter(os.path.isfile, [*re.split(r"[=,@\0]", text), *found]))

    def _hash_files(self, paths: "list[str]") -> None:
        for path in paths:
            with open(path, "rb") as file:
                self._key.update(hashlib.sha256(file.read()).digest())

    def _hash(self, facts: object) -> None:
        self._key.update(ascii(facts).encode())

    def _value_of(self, flags: "tuple[str, ...]", default: str = "") -> str:
        values = [self._words[at + 1] for at, word in enumerate(self._words[:-1]) if word in flags]
        if not (values or default):
            raise UncacheableError(f"its command has no {flags[0]}")
        return values[-1] if values else default

    def _write_dependency_file(self) -> None:
        """Write the list of headers that the compiler writes, unless its object comes from the cache."""
        target = self._value_of(_OBJECT)
        names = [re.sub(r"([ #])", r"\\\1", path) for path in (target, self._source, *self._headers)]
        with open(self._value_of(_DEPENDENCY_FILE, f"{os.path.splitext(target)[0]}.d"), "wb") as file:
            file.write(os.fsencode(f"{names[0]}: {' '.join(names[1:])}\n"))


def preprocess(command: "list[str]") -> bytes:
    """Run a preprocessor. gcc is four times as fast if it only follows the directives."""
    if re.search(r"(^|-)(g?cc|[cg]\+\+)(-[\d.]+)?$", os.path.basename(command[0])):
        with contextlib.suppress(UncacheableError):
            text = run([*command, "-fdirectives-only"]).stdout
            if not any(word in text for word in _ONLY_SEEN_EXPANDED):
                return text
    return run(command).stdout


def route_to_python(markers: "list[tuple[str, bytes]]") -> "list[str]":
    """Return the headers through which a source includes Python.h, outermost first, or else nothing."""
    stack: list[str] = []
    for path, flag in markers:
        stack = [*stack, path] if flag == b"1" else stack[:-1]
        if path.endswith("/Python.h"):
            return stack
    return []


def with_option_files(command: "list[str]") -> "list[str]":
    """Replace each file of options by its contents. CMake puts the include folders in one."""
    words, rest = [command[0]], iter(command[1:])
    for word in rest:
        name = next(rest, "") if word == "--options-file" else word[1:] if word.startswith("@") else None
        if name and os.path.isfile(name) and not words[-1].startswith(("-X", "--compiler-options")):
            with open(name, "rb") as file:
                text = os.fsdecode(file.read())
            if re.search(r"['\\]", text) or text.count('"') % 2:  # each compiler quotes in its own way
                raise UncacheableError
            words += shlex.split(text)
        else:
            words += [word, name] if word == "--options-file" and name else [word]
    return words


def without(words: "list[str]", flags: "tuple[str, ...]") -> "list[str]":
    """Drop each of these flags, and the value that follows it."""
    return [word for word, last in zip(words, ["", *words]) if word not in flags and last not in flags]  # noqa: B905


def stable(text: str, paths: "dict[str, str]") -> str:
    """Replace each folder whose path names a Python version by the link that stands for it."""
    for real, link in paths.items():
        text = text.replace(real, link)
    return text


def run(
    command: "list[str]", variables: "dict[str, str] | None" = None
) -> "subprocess.CompletedProcess[bytes]":
    """Run a command and keep its output. Raise UncacheableError if it fails."""
    done = subprocess.run(command, capture_output=True, env=variables, check=False)
    if done.returncode and _WAS_KILLED.search(done.stderr):  # a second try would only take as long again
        finish(done)
    if done.returncode:
        last_line = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise UncacheableError(f"{os.path.basename(command[0])} failed: {last_line}")
    return done


def record(settings: "dict[str, Any]", **facts: object) -> None:
    """Add a line to the log from which manywheel writes the build's summary."""
    with contextlib.suppress(OSError), open(settings["log"], "a", encoding="ascii") as log:
        log.write(json.dumps(facts) + "\n")


def finish(done: "subprocess.CompletedProcess[bytes]") -> NoReturn:
    """Exit as a finished command did, with its output."""
    sys.stdout.buffer.write(done.stdout)
    sys.stderr.buffer.write(done.stderr)
    sys.exit(done.returncode)


def become(command: "list[str]") -> NoReturn:
    """Replace this process by a command."""
    try:
        os.execvp(command[0], command)
    except OSError as problem:
        sys.exit(f"{command[0]}: {problem.strerror}")


if __name__ == "__main__":
    with open(sys.argv[1], encoding="ascii") as settings_file:
        main(json.load(settings_file), sys.argv[2:])
