"""Other architectures' Pythons, as unpacked by ci/make-sysroot.sh, and building for them."""

from tests.support.toolchains import c_compiler
from tests.support.tools import CACHE, tool, unavailable


class Sysroot:
    def __init__(self, arch):
        tool(f"qemu-{arch}")
        self.arch = arch
        self.path = CACHE / "sysroots" / arch
        if not (self.path / ".packages").exists():
            unavailable(f"{self.path} (see ci/make-sysroot.sh)")
        self.version = (self.path / "usr/bin/python3").resolve().name.removeprefix("python")
        self.abi = f"cp{self.version.replace('.', '')}"
        self.tag = f"{self.abi}-{self.abi}-linux_{arch}"
        self.cc = f"{arch}-linux-gnu-gcc"
        include = self.path / "usr/include"
        self.include_flags = [f"-I{include}/python{self.version}", f"-idirafter{include}"]

    def build_variables(self):
        """What makes setuptools cross-compile."""
        return {
            "CC": " ".join([c_compiler(self.cc), *self.include_flags]),
            "LDSHARED": f"{c_compiler(self.cc)} -shared",
            "CFLAGS": "-O2",
            "_PYTHON_HOST_PLATFORM": f"linux-{self.arch}",
            "SETUPTOOLS_EXT_SUFFIX": f".cpython-{self.abi[2:]}-{self.arch}-linux-gnu.so",
        }
