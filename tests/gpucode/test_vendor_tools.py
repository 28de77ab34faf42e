"""What manywheel lists in bitsandbytes' libraries, beside what the vendors' own tools list."""

import re
import struct
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tests.gpucode import samples
from tests.support.in_process import call_json
from tests.support.inputs import gpu_wheel
from tests.support.toolchains import toolkit
from tests.support.tools import run

# From Intel's compute runtime, for the IP versions that name an archive's members.
INTEL_GPUS = {"12.55": "dg2", "12.56": "dg2", "12.57": "dg2", "12.60": "pvc", "12.70": "mtl-u"}
INTEL_GPUS |= {"12.71": "mtl-h", "12.74": "arl-h", "20.1": "bmg", "20.2": "bmg", "20.4": "lnl-m"}
INTEL_GPUS |= {"30.0": "ptl-h", "30.1": "ptl-u"}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bitsandbytes")
    zipfile.ZipFile(gpu_wheel("bitsandbytes-*")).extractall(folder)
    return lambda kind: sorted(folder.glob(f"bitsandbytes/libbitsandbytes_{kind}*.so"))


def native_units(project, library):
    """For each GPU in check's table, count the units that have code for exactly that one."""
    project.files["p/libreal.so"] = library
    (report,) = call_json("check", project.wheel(), expect=None)["wheels"]
    return {row["gpu"]: row["containers"]["native"] for row in report["gpus"] if row["containers"]["native"]}


def test_cuda_agrees_with_cuobjdump(project, libraries):
    assert len(libraries("cuda")) == 7
    for library in libraries("cuda"):
        # CUDA 13's cuobjdump cannot read the cubins of CUDA 12.1.
        said = run(toolkit("cuobjdump12") / "bin/cuobjdump", "-all", "-lelf", "-lptx", library).stdout
        found = re.findall(r"sm_(\w+)\.(cubin|ptx)", said)
        listed = [f"{'sm' if kind == 'cubin' else 'compute'}_{arch}" for arch, kind in found]
        assert sorted(samples.names(samples.read_file(library))) == sorted(listed)
        cubins = Counter(f"{name[3:-1]}.{name[-1]}" for name in listed if name.startswith("sm_"))
        assert native_units(project, library) == cubins


def test_rocm_agrees_with_clang_offload_bundler(project, libraries):
    assert len(libraries("rocm")) == 6
    for library in libraries("rocm"):
        section, listed = samples.section(library, ".hip_fatbin"), Counter()
        # The bundler reads one bundle, and nothing may follow it.
        for start in (at for at in range(0, len(section), 4096) if section[at : at + 4] == b"CCOB"):
            Path("bundle").write_bytes(section[start:][: struct.unpack_from("<I", section, start + 8)[0]])
            said = run(
                toolkit("bundler") / "bin/clang-offload-bundler", "--list", "--type=o", "--input=bundle"
            )
            listed.update(re.findall(r"amdhsa--(\S+)", said.stdout))
        assert native_units(project, library) == listed != {}


def test_sycl_agrees_with_the_image_table_and_ar(project, libraries):
    """Intel's compiler records each image's address and size in .tgtimg, which manywheel does not read."""
    assert len(libraries("xpu")) == 2
    for library in libraries("xpu"):
        content, listed = library.read_bytes(), Counter()
        start, size = samples.sections_of(library)["__CLANG_OFFLOAD_BUNDLE__sycl-spir64_gen"]
        for address, length in struct.iter_unpack("<QQ", samples.section(library, ".tgtimg")):
            if start <= address < start + size:
                image = content[address : address + length]
                Path("image.a").write_bytes(
                    image if image[:1] == b"!" else samples.zstd().ZstdDecompressor().decompress(image)
                )
                versions = re.findall(r"(\d+\.\d+)\.\d+$", run("ar", "t", "image.a").stdout, re.MULTILINE)
                listed.update({INTEL_GPUS[version] for version in versions})
        assert native_units(project, library) == listed != {}
