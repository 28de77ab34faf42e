#!/usr/bin/env bash
# Install the compilers, emulators and linters that the full test suite uses, on Debian or Ubuntu.
# System packages need root or sudo; the rest goes into .cache. Tools that are present are skipped.
set -euo pipefail

tools="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.cache/tools"
python="${PYTHON:-python3}"

# Each program with its package on conda-forge, and its Go module for machines without micromamba.
go_programs=(
  'actionlint actionlint github.com/rhysd/actionlint/cmd/actionlint@v1.7.12'
  'act act github.com/nektos/act@v0.2.87'
  'weed seaweedfs github.com/seaweedfs/seaweedfs/weed@latest'
)
# nvcc does not pin its own parts, and mixed versions reject each other's PTX.
cuda_wheels=(
  'nvidia-cuda-nvcc==13.0.*' 'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*'
  'nvidia-cuda-cccl==13.0.*' 'nvidia-nvvm==13.0.*' 'nvidia-cuda-cuobjdump==13.*'
)

say() { echo "install-toolchains: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
installed() { [[ "$(dpkg-query -W -f '${db:Status-Abbrev}\n' "$1" 2>/dev/null)" == *ii* ]]; }

apt_install() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  for package in "$@"; do
    installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    have sudo || die "root or sudo is needed to install: ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

python_is_complete() {
  "$python" -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null
}

install_system_packages() {
  have apt-get || die "this script needs apt-get; elsewhere, tests skip the tools that they cannot find"
  local target native packages=(
    build-essential gdb lld llvm mold elfutils git jq curl unzip qemu-user musl-tools bubblewrap shellcheck sccache chromium rpm
    hipcc libamdhip64-dev podman runc mmdebstrap qemu-user-static
    libegl1 libegl-mesa0 libgl1 libcurl4 libsasl2-2 libsasl2-modules
  )
  native="$(dpkg --print-architecture)"
  for target in s390x:s390x aarch64:arm64 i686:i386; do # the compiler's name, then Debian's
    [[ "${target#*:}" == "$native" ]] || packages+=("gcc-${target%:*}-linux-gnu" "libc6-dev-${target#*:}-cross")
  done
  python_is_complete || packages+=(python3-venv python3-dev)
  apt_install "${packages[@]}"
  # Newer releases put LLVM's version in this package's name, and their hipcc already depends on it.
  installed 'rocm-device-libs*' || apt_install rocm-device-libs
}

install_go_program() {
  local program="$1" package="$2" module="$3"
  if [[ -x "$tools/bin/$program" ]] || have "$program"; then
    return
  fi
  say "installing $package"
  if have micromamba; then
    micromamba create --quiet --yes --no-deps --prefix "$scratch/$package" --override-channels -c conda-forge "$package"
    install "$scratch/$package/bin/$program" "$tools/bin/"
  elif have go; then
    GOBIN="$tools/bin" go install "$module"
  else
    die "$package needs micromamba or go to install it; or put $program in $tools/bin"
  fi
}

install_cuda() {
  if [[ "$(cat "$tools/cuda/.requirements" 2>/dev/null)" == "${cuda_wheels[*]}" ]]; then
    return
  fi
  say "installing nvcc and cuobjdump"
  "$python" -m venv "$scratch/venv" # a distribution's Python may have no pip of its own
  "$scratch/venv/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: \
    --target "$scratch/cuda" "${cuda_wheels[@]}"
  echo "${cuda_wheels[*]}" >"$scratch/cuda/.requirements"
  rm -rf "$tools/cuda"
  mv "$scratch/cuda" "$tools/cuda"
}

# Many machines have a wrapper script in place of nvcc, so the tests reach this toolkit through one too.
install_nvcc_wrapper() {
  cat >"$scratch/nvcc" <<'SCRIPT'
#!/bin/sh
exec "${0%/*}/../cuda/nvidia/cu13/bin/nvcc" "$@"
SCRIPT
  install "$scratch/nvcc" "$tools/bin/"
}

# The tests of the compiler cache need several Pythons whose own compiler flags differ.
install_pythons() {
  local version spec
  for version in 3.10 3.13 3.13t; do
    [[ ! -x "$tools/pythons/$version/bin/python" ]] || continue
    say "installing Python $version"
    spec="python=$version"
    [[ "$version" != *t ]] || spec="python-freethreading=${version%t}"
    micromamba create --quiet --yes --prefix "$tools/pythons/$version" --override-channels -c conda-forge "$spec"
  done
}

# Real runtimes and compilers of other versions than Debian's and PyPI's. ROCm 6.1 is the newest that loads on
# Debian 12, and clang 19 compresses bundles and knows generic targets. Only a later bundler reads ROCm 7's.
install_gpu_toolkits() {
  local entry words
  for entry in \
    'rocm6 hip-runtime-amd=6.1.0' \
    'hip-clang clangxx=19 lld=19 clang-tools=19 hip-runtime-amd=6.3.3 rocm-device-libs=6.4.3' \
    'bundler clang-tools=22.1.0' \
    'cuda12 cuda-nvcc-tools=12.9.86 cuda-nvcc-dev_linux-64=12.9.86 cuda-nvvm-impl=12.9.86 cuda-cudart-dev=12.9.79' \
    'cuobjdump12 cuda-cuobjdump=12.9.82'; do
    read -ra words <<<"$entry"
    [[ ! -e "$tools/${words[0]}/.complete" ]] || continue
    say "installing ${words[0]}"
    micromamba create --quiet --yes --prefix "$tools/${words[0]}" --override-channels -c conda-forge "${words[@]:1}"
    touch "$tools/${words[0]}/.complete"
  done
}

# Installing qemu-user-static does this on a machine that runs systemd, but not in a CI job's sandbox.
register_s390x() {
  local handlers=/proc/sys/fs/binfmt_misc
  [[ -e "$handlers/register" ]] || mount -t binfmt_misc binfmt_misc "$handlers"
  [[ -e "$handlers/qemu-s390x" ]] || cat /usr/lib/binfmt.d/qemu-s390x.conf >"$handlers/register"
}

mkdir -p "$tools/bin"
scratch="$(mktemp -d "$tools/.partial-XXXXXX")"
trap 'rm -rf "$scratch"' EXIT

install_system_packages
install_cuda
install_nvcc_wrapper
for entry in "${go_programs[@]}"; do
  read -ra words <<<"$entry"
  install_go_program "${words[@]}"
done
for arch in s390x aarch64; do
  "$(dirname "${BASH_SOURCE[0]}")/make-sysroot.sh" "$arch"
done
if have micromamba; then
  install_pythons
  [[ "$(uname -m)" != x86_64 ]] || install_gpu_toolkits
fi
if ((EUID == 0)) && have micromamba; then
  register_s390x
  "$(dirname "${BASH_SOURCE[0]}")/make-images.sh"
else
  say "making the container images needs root and micromamba; the tests that use them will skip"
fi
say "everything is installed"
