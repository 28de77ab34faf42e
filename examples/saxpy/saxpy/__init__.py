"""a*x + y, computed by native code. `backend` says where: "cpu", "cuda" or "hip"."""

from saxpy._saxpy import backend, saxpy

__all__ = ["backend", "saxpy"]
