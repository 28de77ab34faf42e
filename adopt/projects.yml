# Each project gets the config that `manywheel init` writes, with at most five lines changed. `changes` maps the
# start of a line to the line that replaces it. `runs` gives each build, and the test image to build it in.
pyzmq:
  sdist: 27.3.0
  changes: # Use Debian's libzmq, instead of downloading its source.
    "ZMQ_PREFIX:": "ZMQ_PREFIX: auto"
    '- "bash tools/install_libzmq.sh"': "- apt-get update && apt-get install -y --no-install-recommends libzmq3-dev"
    # That script also downloads the licence files, which one of the tests looks for.
    "command: '(cd": "command: python -m pytest {project}/tools/test_wheel.py -k 'not license'"
  runs: {py3.11-cpu-x86_64: builder}

torch-harmonics:
  sdist: 0.8.1
  changes:
    "torch:": "torch: [2.13]"
    "#env:": "env: {TORCH_HARMONICS_ENABLE_OPENMP: 1}"
    "#test:": "test: {requires: [pytest, parameterized, packaging], command: 'python -m pytest {project}/tests/test_convolution.py'}"
  runs: {py3.11-cpu.torch2.13-x86_64: builder}

bitsandbytes:
  git: https://github.com/bitsandbytes-foundation/bitsandbytes
  ref: 95f9af30
  changes:
    # Otherwise the CPU library crashes as it is loaded on a processor without AVX-512.
    "#env:": "env: {CMAKE_ARGS: -DHAS_AVX512F_FLAG=OFF -DHAS_AVX512BF16_FLAG=OFF}"
    "#cuda_arch:": "cuda_arch: [9.0]"
    "#test:": "test: {extras: [test], command: 'cp -R {project}/tests . && python -m pytest -q tests/test_ops.py -k blockwise'}"
  runs: {py3.11-cpu-x86_64: builder, py3.11-cu130-x86_64: cuda}

causal-conv1d:
  sdist: 1.7.0
  changes:
    "cuda_arch: [7.5, 8.0, 8.7, 9.0, 10.0": "cuda_arch: [9.0]"
    "torch:": "torch: [2.14]"
    "#build: {prune_archs": "build: {prune_archs: true}"
    "#test:": "test: {requires: [einops, pytest], device_command: 'python -m pytest {project}/tests'}"
  runs: {py3.11-cu130.torch2.14-x86_64: cuda}
