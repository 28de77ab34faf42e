"""A generated graph, compiled into a wheel and a build machine, then repaired, installed and loaded."""

import contextlib
import functools
import os
import re
from pathlib import Path

from tests.agreement.graphs import FOLDERS
from tests.support.in_process import call_json
from tests.support.project import Installed, Project
from tests.support.providers import ANY_PYTHON

_BINDING = re.compile(r"binding file (\S+) \[0\] to (\S+) \[0\]: normal symbol `(\w+)'")
# Every binary holds the path at which it was built, so that it is known again after it is moved and renamed.
_BUILT_AT = re.compile(rb"built at <([^>]+)>")


class Trial:
    def __init__(self, graph, root):
        self.graph, self.root = graph, root
        self.project = Project(root)
        self.build = self.project.build
        self.users_folder = root / "user"  # what users supply themselves; it outlives the build
        self.providers = []
        self._compile_all()
        self.wheel = self.project.wheel()

    def path(self, node):
        """Where the build leaves this binary."""
        return (self.root if node.folder == "user" else self.build) / node.folder / node.name

    def needed_as(self, node):
        return str(self.path(node)) if node.is_absolute else node.name

    @property
    def exclude_flags(self):
        return [f"--exclude={node.exclude}" for node in self.graph.having("excluded")]

    @property
    def deciding_flags(self):
        """The options that decide the origins and the tag."""
        flags = self.exclude_flags
        if self.providers:
            flags += ["--provider=q", f"--python={self.build_environment.python}"]
        if any(node.needs and node.search in ("wrong", "none") for node in self.graph.nodes):
            folders = [*(self.build / folder for folder in FOLDERS["host"]), self.users_folder]
            folders += self._stale_folders(self.graph.nodes)
            flags.append(f"--ldpaths={':'.join(map(str, folders))}")
        if self.graph.plat:
            flags += [f"--plat={self.graph.plat}", *["--only-plat"] * self.graph.only_plat]
        return flags

    @functools.cached_property
    def repaired(self):
        """Repair's report."""
        flags = [*self.deciding_flags, *self.graph.layout_flags, "-w", self.root / "wheelhouse"]
        return call_json("repair", self.wheel, *flags, expect=1 if self.graph.refusal else 0)["wheels"][0]

    @functools.cached_property
    def installed(self):
        return Installed(self.root / "env", self.repaired["output"], *self.providers)

    @contextlib.contextmanager
    def on_a_users_machine(self):
        """Yields the installed wheel, while nothing of the build is at its path."""
        installed = self.installed
        hidden = self.build.rename(self.root / "hidden")
        try:
            yield installed
        finally:
            hidden.rename(self.build)

    @property
    def users_variables(self):
        return {"LD_LIBRARY_PATH": str(self.users_folder)} if self.users_folder.exists() else {}

    def bindings(self):
        """Ask the real loader which file supplies each function to each binary of the installed wheel.

        The keys are the binary's path in the build, and the function.
        """
        with self.on_a_users_machine() as installed:
            log = installed.run("import p.e", {**self.users_variables, "LD_DEBUG": "bindings"}).stderr
        ours = (found for found in _BINDING.findall(log) if found[0].startswith(str(self.root)))
        return {(built_at(user), function): Path(server).resolve() for user, server, function in ours}

    def _compile_all(self):
        for node in self.graph.nodes[:0:-1]:
            self._compile(node)
        module = self.graph.nodes[0]
        flags, code, calls = self._parts(module)
        self.project.extension("p/e.so", *flags, code=code, value=f"0{calls}")
        for node in self.graph.having("wheel")[1:]:
            self.project.files[f"{node.folder}/{node.name}"] = self.path(node)
        for node in self.graph.having("missing"):
            self.path(node).unlink()
        if provided := self.graph.having("provider"):
            provider = Project(self.root, "q")
            provider.files |= {f"{node.folder}/{node.name}": self.path(node) for node in provided}
            self.providers = [provider.wheel(ANY_PYTHON)]
            self.build_environment = Installed(self.build / "env", *self.providers)

    def _compile(self, node):
        """Compile one binary. On its first call, its function adds its own bit to those of its libraries."""
        flags, code, calls = self._parts(node)
        bit = 1 << self.graph.nodes.index(node)
        source = f"{code}\nint {node.function}(void) {{ static int n; return n++ ? 0 : {bit}{calls}; }}"
        self.project.compile(self.path(node), source, *self._identity(node), *flags)
        for folder in self._stale_folders([node]):
            self._compile_stand_in(node, folder / node.name)

    def _stale_folders(self, nodes):
        """Return a separate folder for each stale copy, so that an inherited RPATH never finds one first."""
        return [self.build / "stale" / node.function for node in nodes if node.has_stale_copy]

    def _compile_stand_in(self, node, path):
        source = f"{_label(path)}\nint {node.function}(void) {{ return 0; }}"
        self.project.compile(path, source, *self._identity(node))

    def _identity(self, node):
        flags = ["-shared", *([] if node.is_absolute else [f"-Wl,-soname,{node.name}"])]
        if node.version:
            script = self.root / f"{node.name}.map"
            script.write_text(f"{node.version} {{ global: {node.function}; }};")
            flags.append(f"-Wl,--version-script={script}")
        return flags

    def _parts(self, node):
        """The linker flags, the declarations and the calls for all that this binary needs."""
        for need in node.needs:
            if not self.path(need).exists():  # it is in a cycle, and is compiled properly later
                self._compile_stand_in(need, self.path(need))
        flags = ["-fno-builtin", *(f"-Wl,{self.path(need)}" for need in node.needs)]
        if search_path := self._search_path(node):
            tags = "--enable-new-dtags" if node.is_runpath else "--disable-new-dtags"
            flags.append(f"-Wl,{tags},-rpath,{':'.join(search_path)}")
        code = _label(self.path(node)) + "".join(f"int {need.function}(void);\n" for need in node.needs)
        if node.system_call:
            library, function, _ = node.system_call
            flags.append(f"-l:{library}")
            code += f'void outside(void) __asm__("{function}"); void never_called(void) {{ outside(); }}\n'
        return flags, code, "".join(f" + {need.function}()" for need in node.needs)

    def _search_path(self, node):
        if node.search == "none":
            return []
        if node.search == "wrong":
            return [f"{self.build}/nowhere", "$ORIGIN/../nowhere"]
        folders = []
        for need in node.needs:
            if node.search == "right" and need.origin == node.origin:
                folders.append(f"$ORIGIN/{os.path.relpath(need.folder, node.folder)}")
            else:
                folders.append(str(self.path(need).parent))
        return list(dict.fromkeys([*folders, *map(str, self._stale_folders(node.needs))]))


def built_at(file):
    """The path at which a generated binary was built; None for any other."""
    found = _BUILT_AT.search(Path(file).read_bytes())
    return found and Path(os.fsdecode(found[1]))


def _label(path):
    return f'static const char label[] __attribute__((used)) = "built at <{path}>";\n'
