#include <Python.h>
#include <torch/library.h>

#include "checked.h"

static at::Tensor saxpy_cpu(double a, const at::Tensor& x, const at::Tensor& y) {
  check_operands(x, y);
  const at::Tensor in = x.contiguous();
  at::Tensor out = y.clone(at::MemoryFormat::Contiguous);
  const float* from = in.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  for (int64_t i = 0; i < out.numel(); i++) to[i] += static_cast<float>(a) * from[i];
  return out;
}

TORCH_LIBRARY(fused_saxpy, library) { library.def("saxpy(float a, Tensor x, Tensor y) -> Tensor"); }

TORCH_LIBRARY_IMPL(fused_saxpy, CPU, library) { library.impl("saxpy", saxpy_cpu); }

// The module is empty: importing it runs the registrations above.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
  return PyModuleDef_Init(&module);
}
