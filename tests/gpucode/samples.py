"""Helpers that read real binaries, and that write by hand the device code no installed compiler makes."""

import hashlib
import importlib
import re
import struct
import sys
import zlib

from elftools.elf.elffile import ELFFile

from manywheel.gpucode.architectures import parse_cuda_archs
from manywheel.gpucode.model import Container, DeviceCode, Entry
from manywheel.gpucode.read import read_device_code
from manywheel.gpucode.trim import plan_trim
from tests.support.toolchains import cuobjdump
from tests.support.tools import run

KNOWN_GPUS = ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0")
COMPRESSIONS = [(version, method) for version in (1, 2, 3) for method in ("zlib", "zstd")]


class Source:
    """A byte source that records the offset and size of each read."""

    def __init__(self, content):
        self.content = content
        self.size = len(content)
        self.reads = []

    def read(self, offset, size):
        self.reads.append((offset, size))
        return self.content[offset : offset + size]


def sections_of(path):
    with path.open("rb") as stream:
        return {s.name: (s["sh_offset"], s["sh_size"]) for s in ELFFile(stream).iter_sections()}


def section(path, name):
    offset, size = sections_of(path)[name]
    return path.read_bytes()[offset : offset + size]


def read_file(path):
    return read_device_code(Source(path.read_bytes()), sections_of(path))


def read_section(name, content):
    return read_device_code(Source(content), {name: (0, len(content))})


def names(code):
    return [entry.name for container in code.containers for entry in container.entries]


def cuobjdump_names(path):
    listing = run(cuobjdump(), "--all-fatbin", path).stdout
    found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", listing)
    return [f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in found]


def code_of(*containers):
    """Make a DeviceCode from one string per container, such as "sm_80 compute_80". sm_80 gets size 80."""
    kinds = {"sm": "cubin", "compute": "ptx", "other": "other"}
    rows = [re.findall(r"([a-z]+)_(\d+)([af]?)", container) for container in containers]
    entries = [tuple(Entry(kinds[kind], int(n), variant, int(n)) for kind, n, variant in row) for row in rows]
    return DeviceCode(tuple(Container(0, row) for row in entries))


def plan(code, declared="", *, ptx="auto", is_release=True, prune=False):
    archs = parse_cuda_archs(declared)
    return plan_trim(
        {"lib.so": code}, ptx=ptx, is_release=is_release, declared=archs, known_gpus=KNOWN_GPUS, prune=prune
    )


def container(*payloads, kind=2, arch=90):
    entries = b"".join(struct.pack("<HHIQ12xI32x", kind, 0x101, 64, len(p), arch) + p for p in payloads)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def bundle(payloads):
    table_size = 32 + sum(24 + len(name) for name in payloads)
    table, body = b"", b""
    for name, payload in payloads.items():
        table += struct.pack("<QQQ", table_size + len(body), len(payload), len(name)) + name.encode()
        body += payload
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(payloads)) + table + body


def zstd():
    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def archive(members):
    """An `ar` archive, as ocloc writes one for several of Intel's GPUs."""
    return b"!<arch>\n" + b"".join(
        f"{name + '/':48}{len(content):<10}`\n".encode() + content + b"\n" * (len(content) % 2)
        for name, content in members.items()
    )


def compressed(plain, version, method):
    """A stand-in for `clang-offload-bundler -compress`, which the LLVM behind Debian 12's hipcc lacks."""
    body = (zlib if method == "zlib" else zstd()).compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(body), len(plain)),
        3: struct.pack("<QQ", 32 + len(body), len(plain)),
    }[version]
    start = b"CCOB" + struct.pack("<HH", version, method == "zstd")
    return start + sizes + hashlib.md5(plain).digest()[:8] + body


def paged(*records):
    return b"".join(record + bytes(-len(record) % 4096) for record in records)
