"""Run by preflight, against the installed wheel."""

import fused_saxpy
import torch

for device in ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]:
    x, y = torch.rand(2, 1000, device=device)
    torch.testing.assert_close(fused_saxpy.saxpy(3.0, x, y), 3.0 * x + y)
    print(f"saxpy is right on {device}")
