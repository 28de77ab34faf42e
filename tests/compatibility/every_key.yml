# Uses every key of the released schema. Images and GPU lists are given, so that the catalog may move on.
format: 1
project: p
source: .
install_from: git+https://git.example/manywheel@v{version}
python: [3.11, 3.12, 3.14t]
abi3: true
torch: [2.13]
targets:
  - accelerator: cuda
    version: [13.0]
    arch: x86_64
    python: [3.11, 3.12]
    torch: [2.13, 2.14]
    image: registry.example/cuda-{arch}:{version}
    test_image: registry.example/cuda-test
    runner: cuda-builder
    test_runner: [self-hosted, h100]
    cuda_arch: [8.0, 9.0+PTX]
    ptx: strip
    plat: manylinux_2_34
    timeout: 420
    env: {USE_FLASH: 1}
    build: {requires: [cmake]}
    repair: {keep-name: libnccl*}
    check: {max_size: 850MB}
    preflight: {timeout: 30}
  - {accelerator: rocm, version: 7.2, rocm_arch: [gfx90a, gfx942], image: registry.example/rocm}
  - {accelerator: cpu, arch: [x86_64, aarch64], image: "registry.example/cpu-{arch}"}
  - {accelerator: tpu, python: 3.12}
exclude:
  - {accelerator: cuda, version: 13.0, arch: x86_64, python: 3.11, torch: 2.14}
pull_request: {accelerator: cuda, version: 13.0, arch: x86_64, python: 3.12, torch: 2.13}
nightly: 07:30
runners:
  x86_64: big-builder
  aarch64: arm-builder
  s390x: [self-hosted, s390x]
  cuda: cuda-host
  cuda_aarch64: arm-cuda-host
  rocm: rocm-host
  xpu: xpu-host
  tpu: tpu-host
  publish: publisher
env: {MAX_JOBS: 4}
secrets: [REGISTRY_TOKEN]
hooks:
  before_build: echo before build
  after_build: echo after build
  before_test: echo "$MANYWHEEL_BUILD $MANYWHEEL_VARIANT $HF_HOME" > hook.txt
caches:
  build: {SCCACHE_DIR: .cache/sccache}
  test: {HF_HOME: .cache/models}
actions:
  example/notify: 0123456789abcdef0123456789abcdef01234567 v1.2.3
runtimes:
  cuda13:
    versions:
      "13.9": {nvidia-cuda-runtime: "13.9"}
release:
  version_file: version.txt
  base: main
  remote: origin
  edits:
    - {files: "ci/*.sh", find: "@main", replace: "@release/{major}.{minor}", expect: 1}
build:
  requires: [ninja]
  config_settings: {build-dir: out}
  sccache: true
repair:
  plat: manylinux_2_28
  lib_dir: p/lib
  lib_sdir: .bundled
  local_version: mine
  build_tag: 3
  runtime: link
  ptx: keep
  max_size: 900MB
  provider: [torch]
  cuda_arch: [8.0]
  rocm_arch: [gfx90a]
  exclude: [libmpi.so*]
  include: [libnuma.so]
  keep_name: [libgomp*]
  rename: [libblas*]
  require: [numpy>=2]
  drop_require: [ninja]
  ldpaths: [/opt/lib]
  only_plat: true
  no_update_tags: false
  strip: true
  keep_copies: true
  prune_archs: true
  clear_execstack: true
  disable_isa_ext_check: true
  allow_pure_python_wheel: true
  zip_compression_level: 6
check:
  ignore: [libpython, {build-path: p/tests/*}]
  max_size: 800MB
  cuda_arch: [8.0]
  rocm_arch: [gfx90a]
  exclude: [libfabric.so*]
preflight:
  import: [p]
  skip_import: [p.tests]
  allow: [libmpi.so*]
  index_url: https://index.example/simple
  extra_index_url: [https://more.example/simple]
  find_links: [wheels]
  installer: uv
  timeout: 60
  split_sites: true
  smoke: [torch]
  device_smoke: [ci/device.py]
  smoke_timeout: 90.5
  pass_env: [REGISTRY_TOKEN]
  expect_fail: ["cuda/flex*:torch>=2.13"]
  require_device: false
publish:
  to: s3://wheels-example/whl
  url: https://wheels.example/whl
  pages: site
  max_size: 2GB
  keep_days: 60
  keep_count: 10
  pypi: cpu.torch2.13
  aws_role: arn:aws:iam::123456789012:role/wheel-upload
  aws_region: eu-west-1
