import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

# A build machine has no GPU, so `manywheel build` sets FORCE_CUDA.
if os.environ.get("FORCE_CUDA", str(int(torch.cuda.is_available()))) == "1":
    extension = CUDAExtension("fused_saxpy._C", ["csrc/saxpy.cpp", "csrc/saxpy_kernel.cu"])
else:
    extension = CppExtension("fused_saxpy._C", ["csrc/saxpy.cpp"])

setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
