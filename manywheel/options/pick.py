"""The options of `manywheel pick`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from manywheel.findings import Finding, error
from manywheel.options import kinds
from manywheel.options.kinds import (
    CHANNEL,
    Choice,
    GpuList,
    Kind,
    PathText,
    unless_empty,
)
from manywheel.options.table import OptionTable, option


def _gpu(text: str) -> str:
    if text.lower() in ("none", "xpu"):
        return text.lower()
    return kinds.rocm_arch(text) if text.lower().startswith("gfx") else kinds.cuda_arch(text)


@dataclass(frozen=True)
class PickOptions(OptionTable):
    """The options of `manywheel pick`."""

    index: str = option(
        Kind("URL", unless_empty), "", flag="--from", help="the address or folder of the index's landing page"
    )
    python: str | None = option(
        PathText("PATH"),
        help="the Python of the environment to install into",
        default_help="that of the active virtual environment, else python3",
    )
    channel: str = option(CHANNEL, "release", help="the channel to install from")
    gpu: tuple[str, ...] = option(
        GpuList("LIST", _gpu),
        (),
        help="pick for these GPUs, as in 9.0, gfx942, xpu or none",
        default_help="this machine's",
    )
    installer: str | None = option(
        Choice("pip", "uv"),
        help="the installer to name",
        default_help="uv if it made the environment, else pip",
    )

    def _mistakes(self) -> Iterator[Finding]:
        if not self.index:
            yield error("usage", "there is no index to pick from", fix="pass its address as --from")
