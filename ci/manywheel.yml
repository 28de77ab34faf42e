# Builds the example on every lane. After an edit, run `make workflows`.
project: saxpy
source: examples/saxpy
install_from: .
python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.14t]
targets:
  - {accelerator: cpu, arch: [x86_64, aarch64, s390x]}
  - {accelerator: cuda, version: [12.6, 13.0], arch: [x86_64, aarch64]}
  - {accelerator: rocm, version: [7.2, 7.14]}
  - {accelerator: xpu}
  - {accelerator: tpu}
