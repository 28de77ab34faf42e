# The settings that ci/manywheel.yml leaves at their defaults.
project: demo
install_from: git+https://git.example/manywheel@v0.1.0
python: [3.10, 3.13]
targets:
  - {accelerator: cpu, image: none}
  - {accelerator: cpu, arch: s390x}
  - {accelerator: cuda, version: 13.1, image: "example/cuda:{version}", plat: manylinux_2_34, cuda_arch: 9.0, ptx: strip}
  - {accelerator: rocm, version: 7.2, arch: [x86_64, aarch64], rocm_arch: [gfx90a, gfx942]}
  - {accelerator: tpu}
exclude:
  - {accelerator: rocm, python: 3.10}
runners:
  s390x: [self-hosted, s390x]
  tpu: tpu-host
