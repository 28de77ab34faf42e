"""Find a lane's GPU toolkit, on this machine or in wheels, and point the build at it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from manywheel import process
from manywheel.builder.project import hints
from manywheel.builder.workspace import Workspace, name_of
from manywheel.catalog.runtimes import Catalog, version_key
from manywheel.catalog.variants import TORCH, runtime_version, series
from manywheel.environments.compilers import toolkit_of
from manywheel.errors import FaultError, UntestableError
from manywheel.findings import Finding, note, warning
from manywheel.matrix import Lane
from manywheel.text import decode


def on_this_machine(lane: Lane, variables: Mapping[str, str], findings: list[Finding]) -> Path | None:
    """Return the folder of an installed toolkit of the lane's version.

    Return None if the lane needs no toolkit, or if the toolkit is to be installed from wheels.
    """
    toolkit, wanted = lane.parts.toolkit, lane.parts.toolkit_version
    name = f"{lane.accelerator.name} {wanted}".strip()
    if not lane.accelerator.compiler or toolkit.packages_only:
        return None
    others = []
    for home in dict.fromkeys(_candidates(lane, variables)):
        version = _version_in(home, lane) if wanted else ""
        if version not in ("", wanted):
            others.append(f"{home} is {version}")
            continue
        if version != wanted:
            cause = f"does not report its version, so it is assumed to be {name}"
            findings.append(warning("toolkit-unverified", cause, file=str(home)))
        return home
    cause = "; ".join([f"this machine has no {name} toolkit", *others])
    if toolkit.packages:
        findings.append(note("toolkit-from-wheels", f"{cause}; the toolkit is installed from wheels instead"))
        return None
    fix = f"set {lane.accelerator.homes[0]} to the toolkit's folder"
    fix += f", or build in {lane.image}" if lane.image else ""
    raise UntestableError.of("no-toolkit", cause, fix=fix)


def in_wheels(lane: Lane, workspace: Workspace) -> Path | None:
    """Return the folder of the toolkit that was installed from wheels, if the lane has such a toolkit."""
    toolkit = lane.parts.toolkit
    if toolkit.home_command:
        return Path(process.run(toolkit.home_command, env=workspace.variables).strip().splitlines()[-1])
    if not toolkit.home_in_site:
        return None
    site = process.run([workspace.python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"])
    home = Path(site.strip(), toolkit.home_in_site)
    if not (home / "bin" / lane.accelerator.compiler).exists():
        fix = f"install {' '.join(lane.requirements)}"
        raise FaultError.of("no-toolkit", f"has no {lane.accelerator.compiler}", file=str(home), fix=fix)
    _add_links(home)
    return home


def activate(home: Path, lane: Lane, workspace: Workspace) -> None:
    """Set the variables, such as CUDA_HOME and PATH, that make the build use this toolkit."""
    accelerator = lane.accelerator
    if accelerator.setup_script:
        workspace.set_for_repair_too(
            _sourced(home / accelerator.setup_script, workspace, _oneapi_of_torch(home, workspace))
        )
    elif home != Path("/usr"):  # /usr/bin first on PATH would hide the environment's Python
        workspace.prepend("PATH", home / "bin")
        workspace.prepend("CMAKE_PREFIX_PATH", home)
    workspace.set_for_repair_too(dict.fromkeys(accelerator.homes, str(home)))


def missing_library_wheels(lane: Lane, home: Path | None, project: Path) -> list[str]:
    """Return a requirement for the CUDA libraries, such as cuBLAS, that the project uses and `home` lacks."""
    if lane.accelerator.compiler != "nvcc":
        return []
    present = " ".join(
        path.name.lower() for path in _toolkit_files(home, "lib64", "lib", "include", "extras/*/lib64")
    )
    missing = sorted(name for name in hints.cuda_libraries(project) if name not in present)
    return [f"cuda-toolkit[{','.join(missing)}]=={lane.parts.toolkit_version}.*"] if missing else []


def complete_from_wheels(home: Path, lane: Lane, workspace: Workspace) -> None:
    """Let the build find the headers and libraries that NVIDIA's installed wheels have and the toolkit lacks.

    A toolkit may be little more than nvcc, while torch's headers include those of cuSPARSE and cuBLAS.
    """
    if lane.accelerator.compiler != "nvcc":
        return
    staged = workspace.fresh("cuda-extras")
    sites = workspace.site_folders
    # The toolkit may be one of those wheels itself, and then has no lib64, where nvcc looks for libraries.
    packages = [home, *(path for site in sites for path in sorted(Path(site).glob("nvidia/*")))]
    for kind, in_toolkit in (("include", "include"), ("lib", "lib64")):
        taken = {path.name.partition(".so")[0] for path in _toolkit_files(home, in_toolkit)}
        (staged / kind).mkdir()
        for path in (path for package in packages for path in sorted(package.glob(f"{kind}/*"))):
            link = staged / kind / path.name
            if path.name.partition(".so")[0] not in taken and path.name[0] != "_" and not link.exists():
                link.symlink_to(path)
    if any(staged.glob("*/*")):
        _add_links(staged)
        for variable, folder in (("CPATH", "include"), ("LIBRARY_PATH", "lib"), ("CMAKE_PREFIX_PATH", "")):
            workspace.prepend(variable, staged / folder)


def cupti_requirements(requirements: Iterable[str], lane: Lane, catalog: Catalog) -> list[str]:
    """Return those of the requirements that name the CUPTI wheel for the lane's CUDA version."""
    return [text for text in requirements if name_of(text) in _cupti_distributions(lane, catalog)]


def use_cupti_headers(workspace: Workspace, lane: Lane, catalog: Catalog) -> None:
    """Make the build use the headers of an installed CUPTI wheel.

    Users will run that wheel's CUPTI, which can be newer than the toolkit's.
    """
    for wheel in filter(None, map(workspace.distribution, _cupti_distributions(lane, catalog))):
        # Copy the headers to a folder of their own. Other wheels put headers in the same folder, and those
        # must not hide the toolkit's.
        staged = workspace.fresh("cupti-include")
        for file in wheel.files or ():
            if "include" in file.parts:
                copy = staged.joinpath(*file.parts[file.parts.index("include") + 1 :])
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(Path(str(wheel.locate_file(file))), copy)
        workspace.variables["CUPTI_INCLUDE_DIR"] = str(staged)
        workspace.prepend("CPATH", staged)
        workspace.prepend("CMAKE_INCLUDE_PATH", staged)


def _candidates(lane: Lane, variables: Mapping[str, str]) -> Iterator[Path]:
    accelerator = lane.accelerator
    homes = [variables.get(name, "") for name in accelerator.homes]
    homes += [home.replace("{version}", lane.parts.toolkit_version) for home in accelerator.usual_homes]
    if on_path := toolkit_of(accelerator.compiler, variables):
        homes.append(str(on_path))
    landmark = accelerator.setup_script or f"bin/{accelerator.compiler}"
    return (Path(home).resolve() for home in homes if home and Path(home, landmark).is_file())


def _toolkit_files(home: Path | None, *folders: str) -> Iterator[Path]:
    return (path for folder in folders for path in (home.glob(f"{folder}/*") if home else ()))


def _version_in(home: Path, lane: Lane) -> str:
    if (file := home / ".info/version").is_file():
        return series(decode(file.read_bytes()).strip())
    # Left to guess, hipcc hands the question to nvcc on a machine that has both.
    command = [str(home / "bin" / lane.accelerator.compiler), "--version"]
    output = process.capture(command, {**os.environ, **lane.accelerator.variables}).stdout
    found = re.search(r", release (\d+\.\d+)", output)
    return found[1] if found else ""


def _add_links(home: Path) -> None:
    """Add the symbolic links that a wheel cannot hold: -lcudart looks for libcudart.so, often in lib64."""
    for library in sorted(home.glob("lib/lib*.so.*")):
        bare = library.with_name(f"{library.name.partition('.so.')[0]}.so")
        if not os.path.lexists(bare):
            bare.symlink_to(library.name)
    if not os.path.lexists(home / "lib64"):
        (home / "lib64").symlink_to("lib")


def _oneapi_of_torch(home: Path, workspace: Workspace) -> list[str]:
    """Return the arguments with which setvars.sh chooses the compiler whose runtime torch requires."""
    torch = workspace.distribution(TORCH)
    pins = (re.match(r"intel.sycl.rt\W+((\d+)\.\d+)", text) for text in (torch and torch.requires) or ())
    present = sorted(path.name for path in home.glob("compiler/[0-9]*"))
    if not (torch and present and (pin := next(filter(None, pins), None))):
        return []
    # An older compiler's code runs on a newer runtime of the same major version, but not the other way.
    usable = [v for v in present if v.startswith(f"{pin[2]}.") and version_key(v) <= version_key(pin[1])]
    if not usable:
        cause = f"torch {torch.version} has oneAPI {pin[1]}, and {home} has only {', '.join(present)}"
        fix = f"set the target's `image` to one with Intel's compiler {pin[1]}, or `exclude` this torch"
        raise UntestableError.of("no-toolkit", cause, fix=fix)
    settings = workspace.fresh("oneapi") / "config.txt"
    settings.write_text(f"compiler={usable[-1]}\n", encoding="utf-8")
    return [f"--config={settings}"]


def _sourced(script: Path, workspace: Workspace, arguments: Sequence[str]) -> dict[str, str]:
    """Source a shell script, and return the variables that it sets or changes."""
    command = ["bash", "-c", 'source "$1" --force "${@:2}" >&2 && env -0', "bash", str(script), *arguments]
    listed = process.run(command, env=workspace.variables, name=script.name)
    after = dict(entry.split("=", 1) for entry in listed.split("\0") if "=" in entry)
    shells_own = ("_", "SHLVL", "PWD", "OLDPWD")
    return {k: v for k, v in after.items() if workspace.variables.get(k) != v and k not in shells_own}


def _cupti_distributions(lane: Lane, catalog: Catalog) -> list[str]:
    runtimes = (runtime for runtime in catalog.runtimes.values() if runtime_version(runtime, lane.variant))
    libraries = (library for runtime in runtimes for library in runtime.libraries)
    return [lib.distribution for lib in libraries if lib.name.startswith("libcupti.") and lib.distribution]
