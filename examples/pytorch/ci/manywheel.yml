# PyTorch 2.14's Linux wheels. The runner labels are PyTorch's own; the bucket and the role are made up.
project: torch
install_from: git+https://git.example/manywheel@v{version}
python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.14t, 3.15, 3.15t]
targets:
  - {accelerator: cpu, arch: [x86_64, aarch64]}
  - accelerator: cpu
    arch: s390x
    image: docker.io/pytorch/manylinuxs390x-builder:cpu-s390x
    plat: linux
    timeout: 420
  - accelerator: cuda
    version: [12.6, 13.0, 13.2]
    arch: [x86_64, aarch64]
    check: {max_size: 850MB}
  - {accelerator: rocm, version: [7.2, 7.14], timeout: 420}
  - {accelerator: xpu, timeout: 420}
  - {accelerator: tpu, python: 3.12, preflight: {device_smoke: .ci/tpu_smoke.py}}
runners:
  x86_64: l-x86iavx512-48-384
  aarch64: l-arm64g3-61-463
  s390x: linux.s390x
  cuda: l-x86iavx512-29-115-t4
  rocm: linux.rocm.gpu.gfx942.1
  xpu: linux.idc.xpu
  tpu: linux.google.tpuv7x.1
  publish: l-x86iavx512-16-128
nightly: 07:30
preflight: {import: torch, smoke: torch}
publish:
  to: s3://wheels-example/whl
  url: https://wheels.example/whl
  aws_role: arn:aws:iam::123456789012:role/wheel-upload
  keep_days: 60
  pypi: cu130
release:
  version_file: version.txt
