"""a*x + y for float32 tensors, on the CPU or on a CUDA device."""

import torch

from . import _C  # noqa: F401 (loading it registers the operator)

saxpy = torch.ops.fused_saxpy.saxpy
