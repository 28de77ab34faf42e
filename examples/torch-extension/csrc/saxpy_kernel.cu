#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "checked.h"

constexpr int kThreads = 256;

static __global__ void saxpy_kernel(int64_t count, float a, const float* x, float* y) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

static at::Tensor saxpy_cuda(double a, const at::Tensor& x, const at::Tensor& y) {
  check_operands(x, y);
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor in = x.contiguous();
  at::Tensor out = y.clone(at::MemoryFormat::Contiguous);
  if (const int64_t count = out.numel()) {
    saxpy_kernel<<<(count + kThreads - 1) / kThreads, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        count, a, in.const_data_ptr<float>(), out.mutable_data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
  return out;
}

TORCH_LIBRARY_IMPL(fused_saxpy, CUDA, library) { library.impl("saxpy", saxpy_cuda); }
