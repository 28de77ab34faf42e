"""Standalone script: check that the installed torch computes correctly, on the CPU and on its accelerator.

This is what `manywheel preflight --smoke torch` runs. It needs only torch, so it can also be run by hand as
`python smoke_torch.py`, and then it prints its results as lines of JSON.
"""

import contextlib
import ctypes
import importlib
import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

Tensor = Any
torch: Any = None  # imported by the first check, so that a crash during the import is reported as that check

# The largest error allowed, as a share of the largest expected value.
TOLERANCES = {"torch.float32": 1e-4, "torch.float16": 4e-3}
HEADS = (2, 2, 128, 64)  # batch, heads, tokens and width: a shape that every fused kernel takes
# The text in a label that stands for each backend. It is used when preflight has not parsed the label.
LABEL_WORDS = {"cuda": "cu1", "rocm": "rocm", "xpu": "xpu", "cpu": "cpu"}


class NotRun(Exception):
    """This machine or this build of torch cannot run the check. It is not a failure."""


@contextlib.contextmanager
def not_run_if(refusal: str, reason: str) -> Iterator[None]:
    """Turn an exception whose message matches `refusal` into NotRun.

    This is for limits of torch that show only when the operation is tried.
    """
    try:
        yield
    except Exception as error:
        if re.search(refusal, str(error)):
            raise NotRun(reason) from error
        raise


def require(condition: object, message: str) -> None:
    """Fail the check with this message unless the condition is true."""
    if not condition:
        raise AssertionError(message)


def exact(tensor: Tensor) -> Tensor:
    """Return a float64 copy on the CPU."""
    return tensor.detach().cpu().double()


def random(device: str, *shapes: tuple[int, ...], half: bool = False) -> list[Tensor]:
    """Return a random tensor for each shape: float32, or float16 if `half` is set on an accelerator."""
    dtype = torch.float16 if half and device != "cpu" else torch.float32
    return [torch.randn(shape).to(dtype).to(device) for shape in shapes]


def agree(what: str, actual: Tensor, expected: Tensor) -> float:
    """Require two tensors to agree within the tolerance, and return the relative error."""
    require(actual.shape == expected.shape, f"{what} has shape {actual.shape}, not {expected.shape}")
    error = float((exact(actual) - expected.detach()).abs().max() / expected.detach().abs().max())
    limit = TOLERANCES[str(actual.dtype)]
    require(error <= limit, f"{what} is off by {error:.1e} in {actual.dtype}; the limit is {limit:.0e}")
    return error


def compare(function: Any, reference: Any, inputs: list[Tensor], backward: bool = True) -> str:
    """Require a function's result and gradients to agree with those of its float64 reference."""
    copies = [exact(tensor).requires_grad_(backward) for tensor in inputs]
    actual, expected = function(*(tensor.requires_grad_(backward) for tensor in inputs)), reference(*copies)
    errors = [agree("the result", actual, expected)]
    if backward:
        weights = torch.randn(actual.shape).to(actual)
        found = torch.autograd.grad(actual, inputs, weights)
        wanted = torch.autograd.grad(expected, copies, exact(weights))
        errors += [agree(f"gradient {at}", found[at], wanted[at]) for at in range(len(inputs))]
    return f"error {max(errors):.1e} in {actual.dtype}"


def product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply matrices with elementwise operators and sums, so that no reference depends on BLAS."""
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor = 0) -> Tensor:
    """Compute the reference for scaled dot-product attention."""
    weights = (product(query, key.mT) / query.shape[-1] ** 0.5 + bias).exp()
    return product(weights / weights.sum(-1, keepdim=True), value)


def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute the reference for attention in which no token sees a later one."""
    return attention(query, key, value, torch.full((HEADS[2], HEADS[2]), -torch.inf).triu(1))


def causal_sdpa(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute causal attention with torch's own kernel."""
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def own_label() -> str:
    """Return the local version label of the installed torch."""
    return str(torch.__version__).partition("+")[2]


def label() -> str:
    """Return the variant or the label of the wheel that is being tested, or else torch's own label."""
    return given_label() or own_label()


def given_label() -> str:
    """Return the label that preflight passed, which may be empty."""
    return os.environ.get("MANYWHEEL_VARIANT") or os.environ.get("MANYWHEEL_LABEL", "")


def is_label_parsed() -> bool:
    """Tell whether preflight passed the label's accelerator and version. A run by hand has neither."""
    return bool(given_label()) and "MANYWHEEL_ACCELERATOR" in os.environ


def labelled_backend() -> str:
    """Return the backend that the label names, or an empty string."""
    if is_label_parsed():
        return name if (name := os.environ["MANYWHEEL_ACCELERATOR"]) in LABEL_WORDS else ""
    return next((name for name, word in LABEL_WORDS.items() if word in label()), "")


def label_has_version(backend: str, numbers: list[str]) -> bool:
    """Tell whether the label's CUDA or ROCm version agrees with these leading numbers."""
    if is_label_parsed():
        wanted = filter(None, os.environ.get("MANYWHEEL_ACCELERATOR_VERSION", "").split("."))
        return all(ours == theirs for ours, theirs in zip(wanted, numbers))  # noqa: B905
    if backend == "cuda":
        return f"cu{''.join(numbers)}" in label()
    return f"rocm{'.'.join(numbers)}." in f"{label()}."


def built_for() -> tuple[str, str]:
    """Return the backend that torch was built for, and its CUDA or ROCm version."""
    if torch.version.hip:  # HIP's number can differ from ROCm's, which only newer builds record
        return "rocm", getattr(torch.version, "rocm", None) or torch.version.hip
    if torch.version.cuda:
        return "cuda", torch.version.cuda
    return ("xpu" if torch.xpu._is_compiled() else "cpu"), ""


def check_import() -> str:
    """Import torch."""
    global torch  # noqa: PLW0603
    torch = importlib.import_module("torch")
    torch.backends.cudnn.allow_tf32 = False  # TF32 keeps ten bits, too few for the float32 tolerance
    return f"torch {torch.__version__}"


def check_version() -> str:
    """Check that torch is built for the accelerator that the label names.

    As in `manywheel.deps.torch`, a CPU wheel works with any torch, and a CUDA wheel works with any torch
    built for the same major CUDA version. If the label is torch's own, it must match the build exactly.
    """
    wanted, (backend, version) = labelled_backend(), built_for()
    if not wanted:
        raise NotRun("the label names no variant")
    summary = f"the label is {label()}; torch is built for {backend} {version}".rstrip()
    is_own = label() == own_label()
    if wanted != "cpu" or is_own:
        numbers = version.split(".")[: 1 if backend == "cuda" and not is_own else 2]
        require(wanted == backend and (not version or label_has_version(backend, numbers)), summary)
    return summary


def check_threads(device: str) -> str:
    """Check that only one OpenMP runtime is loaded, and that it obeys torch's thread count."""
    with open("/proc/self/maps", "rb") as maps:
        mapped = os.fsdecode(maps.read())
    paths = set(re.findall(r"(/.*/lib(?:gomp|omp|iomp5)(?:-\w+)*\.so[.\d]*)\n", mapped))
    getters = [ctypes.CDLL(path).omp_get_max_threads for path in paths]
    # Compare addresses, because an alias that only forwards to the runtime is not a second copy.
    addresses = {ctypes.cast(getter, ctypes.c_void_p).value for getter in getters}
    require(len(addresses) <= 1, f"{len(addresses)} OpenMP runtimes are mapped: {sorted(paths)}")
    if not torch.backends.openmp.is_available():
        raise NotRun("torch is built without OpenMP")
    for count in (3, 2):  # two counts, since one of them may be the default
        torch.set_num_threads(count)
        require(int(torch.arange(1 << 20).sum()) == sum(range(1 << 20)), "a parallel sum is wrong")
        seen = {torch.get_num_threads(), *(getter() for getter in getters)}
        require(seen == {count}, f"asked for {count} threads; torch and OpenMP report {sorted(seen)}")
    return ", ".join(sorted(paths))


def check_matmul(device: str) -> str:
    """Check matrix multiplication in float32, and on an accelerator in float16 too."""
    cases = [random(device, (96, 136), (136, 72), half=half) for half in {False, device != "cpu"}]
    return ", ".join(compare(torch.matmul, product, inputs) for inputs in cases)


def check_convolution(device: str) -> str:
    """Check a two-dimensional convolution."""

    def reference(image: Tensor, kernel: Tensor) -> Tensor:
        windows = image.unfold(2, 3, 1).unfold(3, 3, 1)
        return (windows[:, None] * kernel[None, :, :, None, None]).sum((2, 5, 6))

    return compare(torch.nn.functional.conv2d, reference, random(device, (4, 8, 20, 24), (16, 8, 3, 3)))


def check_linalg(device: str) -> str:
    """Check solve, cholesky, qr, svd and eigh."""
    noise, right = random("cpu", (48, 48), (48, 8))
    matrix = (product(noise, noise.mT) / 48 + torch.eye(48)).to(device)  # well conditioned, and definite
    whole, linalg = exact(matrix), torch.linalg
    lower = exact(linalg.cholesky(matrix))
    q, r = map(exact, linalg.qr(matrix))
    u, singular, vh = map(exact, linalg.svd(matrix))
    values, vectors = map(exact, linalg.eigh(matrix))
    # Factors are not unique, so multiply them back.
    errors = [
        agree("solve", right, product(whole, exact(linalg.solve(matrix, right.to(device))))),
        agree("cholesky", matrix, product(lower.tril(), lower.mT)),
        agree("qr", matrix, product(q, r.triu())),
        agree("svd", matrix, product(u * singular, vh)),
        agree("eigh", matrix, product(vectors * values, vectors.mT)),
    ]
    return f"error {max(errors):.1e} in {matrix.dtype}"


def check_sdpa(name: str, device: str) -> str:
    """Check attention with only the named SDPA kernel allowed."""
    backend = getattr(torch.nn.attention.SDPBackend, name)
    inputs = [tensor.requires_grad_() for tensor in random(device, HEADS, HEADS, HEADS, half=True)]
    with torch.nn.attention.sdpa_kernel(backend):
        # Every build has the math kernel, and the flash kernel on the CPU. Ask torch about the others first.
        if name != "MATH" and (name, device) != ("FLASH_ATTENTION", "cpu"):
            absent = f"this build has no {name} kernel for this device"
            with not_run_if("No available kernel|No viable backend|Could not run", absent):
                if torch._fused_sdp_choice(*inputs, is_causal=True) != backend.value:
                    raise NotRun(absent)
        return compare(causal_sdpa, causal_attention, inputs)


def compiled(function: Any, device: str, since: str = "2.5") -> Any:
    """Return the function under torch.compile, or raise NotRun if this machine cannot compile it."""
    if torch.__version__ < f"{since}.0.dev0":  # torch's version string compares as a version
        raise NotRun(f"needs torch {since}")
    if not shutil.which(compiler := os.environ.get("CXX", "g++")):
        raise NotRun(f"no C++ compiler: {compiler} is not on PATH")
    if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
        raise NotRun("this Python has no Python.h")
    if device != "cpu" and not importlib.import_module("torch.utils._triton").has_triton():
        raise NotRun("Triton cannot be imported, or does not support this device")
    with not_run_if(
        "not supported on Python|Python .* not yet", "torch.compile does not support this Python"
    ):
        return torch.compile(function, fullgraph=True)


def check_compile_sdpa_kernel(device: str) -> str:
    """Check `sdpa_kernel` inside a compiled function."""
    kernel, backends = torch.nn.attention.sdpa_kernel, torch.nn.attention.SDPBackend

    def function(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        with kernel([backends.FLASH_ATTENTION, backends.MATH]):
            return causal_sdpa(query, key, value)

    inputs = random(device, HEADS, HEADS, HEADS, half=True)
    return compare(compiled(function, device, since="2.6"), causal_attention, inputs)


def check_compile_grad_sdpa(device: str) -> str:
    """Check the compiled gradient of attention."""

    def reference(*inputs: Tensor) -> Tensor:
        loss = causal_attention(inputs[0].requires_grad_(), *inputs[1:]).square().sum()
        return torch.autograd.grad(loss, inputs[0])[0]

    function = compiled(torch.func.grad(lambda *inputs: causal_sdpa(*inputs).square().sum()), device)
    return compare(function, reference, random(device, HEADS, HEADS, HEADS), backward=False)


def check_compile_flex_attention(device: str) -> str:
    """Check compiled flex_attention with a score that depends on the head and the distance."""

    def score_mod(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return score + (column - row).abs() * (head + 1) * -0.05

    flex = importlib.import_module("torch.nn.attention.flex_attention")
    since = {"cpu": "2.6", "xpu": "2.9"}.get(device, "2.5")
    candidate = compiled(lambda *inputs: flex.flex_attention(*inputs, score_mod=score_mod), device, since)
    tokens = torch.arange(HEADS[2], dtype=torch.float64)
    bias = score_mod(0, 0, torch.arange(HEADS[1])[:, None, None], tokens[:, None], tokens)
    inputs = random(device, HEADS, HEADS, HEADS, half=True)
    with not_run_if("current platform is not supported for CPU", "flex_attention does not support this CPU"):
        return compare(candidate, partial(attention, bias=bias), inputs, backward=device != "cpu")


CHECKS: dict[str, Callable[[str], str]] = {
    "matmul": check_matmul,
    "convolution": check_convolution,
    "linalg": check_linalg,
    "threads": check_threads,  # after BLAS has loaded its OpenMP, and before the compiler brings its own
    "sdpa-math": partial(check_sdpa, "MATH"),
    "sdpa-flash": partial(check_sdpa, "FLASH_ATTENTION"),
    "sdpa-efficient": partial(check_sdpa, "EFFICIENT_ATTENTION"),
    "sdpa-cudnn": partial(check_sdpa, "CUDNN_ATTENTION"),
    "sdpa-overrideable": partial(check_sdpa, "OVERRIDEABLE"),
    "compile-sdpa-kernel": check_compile_sdpa_kernel,
    "compile-grad-sdpa": check_compile_grad_sdpa,
    "compile-flex-attention": check_compile_flex_attention,
}
ONLY_ON = {"threads": "cpu", "sdpa-overrideable": "xpu"}


def on_backend(backend: str, check: Callable[[str], str]) -> str:
    """Run a check with a fixed seed, or raise NotRun if the backend has no device."""
    device = "cuda" if backend == "rocm" else backend
    if backend != "cpu" and (backend != built_for()[0] or not getattr(torch, device).is_available()):
        raise NotRun(f"no {backend} device is available to torch {torch.__version__}")
    torch.default_generator.manual_seed(0)
    return check(device)


def report(name: str, status: str, detail: str = "", seconds: float = 0) -> None:
    """Write one line of JSON to the results file, or to stdout if there is none."""
    line = json.dumps({"name": name, "status": status, "detail": detail, "seconds": round(seconds, 2)})
    path = os.environ.get("MANYWHEEL_SMOKE_RESULTS")
    with open(path, "a") if path else contextlib.nullcontext(sys.stdout) as results:
        print(line, file=results, flush=True)


def run(name: str, check: Callable[[], str]) -> bool:
    """Run one check, report its start and its result, and tell whether it passed."""
    report(name, "started")
    start = time.monotonic()
    try:
        status, detail = "passed", check()
    except NotRun as reason:
        status, detail = "not run", str(reason)
    except Exception as error:
        traceback.print_exc()
        status, detail = "failed", f"{type(error).__name__}: {error}"[:1000].strip()
    report(name, status, detail, time.monotonic() - start)
    return status == "passed"


def main() -> None:
    """Run every check on the CPU, and on the backends that torch and the label name."""
    with tempfile.TemporaryDirectory(prefix="manywheel-smoke-", ignore_cleanup_errors=True) as cache:
        # A new cache makes this build compile the kernels. They are too few to need a worker pool.
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        os.environ["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"
        tempfile.tempdir = cache  # some releases leave 150 MB of headers outside their cache
        if not run("cpu/import", check_import):
            return
        run("cpu/version", check_version)
        for backend in filter(None, dict.fromkeys(["cpu", built_for()[0], labelled_backend()])):
            for name, check in CHECKS.items():
                if ONLY_ON.get(name, backend) == backend:
                    run(f"{backend}/{name}", partial(on_backend, backend, check))


if __name__ == "__main__":
    main()
