#!/usr/bin/env bash
# Make the container images that the tests use, from this machine's own packages. No registry is needed.
# They go into root's podman store, and images that are up to date are left alone.
#
#   localhost/manywheel-test/builder   Debian with Python, gcc and git
#   localhost/manywheel-test/cuda      the same, with the CUDA toolkit from ci/install-toolchains.sh
#   localhost/manywheel-test/s390x     Python and gcc for s390x, which run under QEMU
#   localhost/manywheel-test/glibc228  only a shell and Python, on glibc 2.28
set -euo pipefail

here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
export CONTAINERS_CONF="$here/containers.conf"
recipe="$(sha256sum <"$here/make-images.sh" | cut -c-16)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

is_needed() {
  [[ "$(podman image inspect --format '{{.Labels.recipe}}' "localhost/manywheel-test/$1" 2>/dev/null)" != "$recipe" ]] &&
    echo "make-images: making $1" >&2
}

# import_folder NAME FOLDER [OPTION...]
import_folder() {
  tar -C "$2" -c . | podman import --quiet "${@:3}" --change "LABEL recipe=$recipe" \
    --change "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/conda/bin" \
    - "localhost/manywheel-test/$1" >/dev/null
}

if is_needed builder; then
  mmdebstrap --quiet --variant=apt --include=g++,make,git,ca-certificates,python3-dev,python3-venv,python3-pip \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt=force-unsafe-io bookworm "$scratch/builder"
  import_folder builder "$scratch/builder"
fi

if is_needed cuda; then
  container="$(podman create --pull=never localhost/manywheel-test/builder true)"
  podman cp "$here/../.cache/tools/cuda/nvidia/cu13" "$container:/usr/local/cuda"
  podman commit --quiet "$container" localhost/manywheel-test/cuda >/dev/null
  podman rm "$container" >/dev/null
fi

if is_needed s390x; then
  root="$scratch/s390x"
  "$here/make-sysroot.sh" s390x "$root" bash dash coreutils gcc libc6-dev python3-dev python3-venv python3-pip
  ln -sf dash "$root/usr/bin/sh"
  echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
  # The packages were only unpacked. Compiling their modules under QEMU would take minutes.
  podman run --rm --pull=never --volume "$root:/target" localhost/manywheel-test/builder \
    sh -c 'python3 -m compileall -qq -j0 /target/usr/lib/python3*' || true
  import_folder s390x "$root" --arch s390x
fi

if is_needed glibc228; then
  root="$scratch/glibc228"
  version="$("${PYTHON:-python3}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
  create=(micromamba create --quiet --yes --override-channels -c conda-forge)
  "${create[@]}" --prefix "$scratch/glibc" sysroot_linux-64=2.28
  mkdir -p "$root"/{bin,etc,usr,opt}
  mkdir -m 1777 "$root/tmp"
  cp -aL "$scratch/glibc/x86_64-conda-linux-gnu/sysroot/lib64" "$root/lib64"
  rm -rf "$root"/lib64/{*.a,gconv}
  "${create[@]}" --prefix "$scratch/python" --relocate-prefix /opt/conda "python=$version" bash
  cp -a "$scratch/python" "$root/opt/conda"
  ln -s /opt/conda/bin/bash "$root/bin/sh"
  import_folder glibc228 "$root"
fi
