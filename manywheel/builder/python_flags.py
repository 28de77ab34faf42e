"""Give every Python one equivalent set of compiler flags.

setuptools passes the flags that the Python itself was compiled with. They differ from one version to the next
in ways that do not matter to an extension, but that would make each file miss the compiler cache.
"""

from __future__ import annotations

import json
import re
import shlex

from manywheel import process

# -fno-strict-overflow, which Python 3.12 and later pass, includes the -fwrapv of the earlier ones.
_COMMON = "-pthread -fno-strict-overflow -Wall -Wsign-compare -Wno-unused-result"
_REPLACED = re.compile(r"-pthread|-fwrapv|-fno-strict-overflow|-W(?![apl],).*|-f(debug|file)-prefix-map=.*")
# conda's Pythons name a folder of their own that holds only a linker. The linker's command keeps both flags.
_FOR_THE_LINKER = re.compile(r" (-pthread|-B ?\S*compiler_compat)(?!\S)")
_ASK = "import json, sysconfig; print(); print(json.dumps(sysconfig.get_config_vars('CC', 'CXX', 'CFLAGS')))"


def equivalent_settings(python: str, *, keeps_debug: bool = True) -> dict[str, str]:
    """Return the values to use in place of a Python's own CC, CXX and CFLAGS.

    Flags that change the code, such as the level of optimisation and hardening, are kept. Debug information
    does not change it, but is slow to generate.
    """
    cc, cxx, flags = (text or "" for text in json.loads(process.run([python, "-c", _ASK]).splitlines()[-1]))
    kept = [flag for flag in shlex.split(flags) if not _REPLACED.fullmatch(flag)]
    kept = [flag for flag in kept if keeps_debug or not re.fullmatch(r"-g(gdb)?[1-3]?", flag)]
    return {
        "CC": _FOR_THE_LINKER.sub("", cc),
        "CXX": _FOR_THE_LINKER.sub("", cxx),
        "CFLAGS": f"{_COMMON} {shlex.join(kept)}",
    }
