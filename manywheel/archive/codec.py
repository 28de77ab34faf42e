"""The fastest deflate that is installed."""

from typing import TYPE_CHECKING

__all__ = ["HISTORY", "RAW_DEFLATE", "zlib"]

if TYPE_CHECKING:
    import zlib
else:
    try:
        from zlib_ng import zlib_ng as zlib
    except ImportError:  # zlib-ng has no wheel for some architectures, s390x among them
        import zlib

RAW_DEFLATE = -15
HISTORY = 1 << 15
