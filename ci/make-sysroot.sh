#!/usr/bin/env bash
# Unpack another architecture's Python, its headers and the C++ runtime, for --sysroot and for cross builds.
#
#   ci/make-sysroot.sh ARCH [FOLDER [PACKAGE...]]      as in: ci/make-sysroot.sh s390x
#
# The packages are those of this machine's Debian or Ubuntu release. Nothing is installed and root is not
# needed. FOLDER defaults to .cache/sysroots/ARCH, and is left alone if it holds the same packages.
set -euo pipefail

die() { echo "make-sysroot: $*" >&2; exit 1; }

(($#)) || die "usage: $0 ARCH [FOLDER [PACKAGE...]]"
arch="$1"
root="$(realpath -m "${2:-$(dirname "${BASH_SOURCE[0]}")/../.cache/sysroots/$arch}")"
packages=(python3-minimal libpython3-stdlib libpython3-dev libstdc++6 "${@:3}")
case "$arch" in
  s390x | riscv64) debian_arch="$arch" ;;
  aarch64) debian_arch=arm64 ;;
  x86_64) debian_arch=amd64 ;;
  ppc64le) debian_arch=ppc64el ;;
  *) die "ARCH is s390x, aarch64, x86_64, ppc64le or riscv64, not $arch" ;;
esac

receipt="$arch ${packages[*]}"
[[ "$(cat "$root/.packages" 2>/dev/null)" != "$receipt" ]] || exit 0
[[ ! -e "$root" || -e "$root/.packages" ]] || die "$root exists, and this script did not make it"
command -v apt-get >/dev/null || die "this script needs apt-get"
emulator="$(command -v "qemu-$arch" || command -v "qemu-$arch-static")" || die "install qemu-user first"

mkdir -p "$(dirname "$root")"
scratch="$(mktemp -d "$(dirname "$root")/.partial-XXXXXX")"
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists/partial,cache/archives/partial,sources,root/usr/{bin,sbin,lib,lib64}}
touch "$scratch/status"

# shellcheck source=/dev/null
source /etc/os-release
apt=(
  apt-get -qq -o "APT::Architecture=$debian_arch" -o "APT::Architectures=$debian_arch"
  -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::status=$scratch/status" -o "Dir::Cache=$scratch/cache"
  -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true -o Acquire::Languages=none
)
if [[ "$ID" == ubuntu && "$arch" != x86_64 ]]; then # Ubuntu has a separate mirror for other architectures
  for suite in "$VERSION_CODENAME" "$VERSION_CODENAME-updates"; do
    echo "deb [signed-by=/usr/share/keyrings/ubuntu-archive-keyring.gpg]" \
      "${UBUNTU_PORTS_MIRROR:-http://ports.ubuntu.com/ubuntu-ports} $suite main universe"
  done >"$scratch/sources/ports.list"
  apt+=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$scratch/sources")
fi

echo "make-sysroot: unpacking $arch into $root" >&2
"${apt[@]}" update || echo "make-sysroot: going on with the package lists that could be read" >&2
"${apt[@]}" install --yes --download-only --no-install-recommends "${packages[@]}" >/dev/null

for folder in bin sbin lib lib64; do
  ln -s "usr/$folder" "$scratch/root/$folder"
done
for package in "$scratch"/cache/archives/*.deb; do
  dpkg-deb --fsys-tarfile "$package" |
    tar -x -C "$scratch/root" --keep-directory-symlink --no-same-owner --exclude=./usr/share/{doc,man,locale}
done
# An absolute link would lead out of the folder, to this machine's own files.
find "$scratch/root" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
  target="$(realpath -ms --relative-to="$(dirname "$link")" "$scratch/root$(readlink "$link")")"
  ln -sfn "$target" "$link"
done
cp /etc/os-release "$scratch/root/etc/os-release"

# Check that this Python runs, and compile the usual modules now, since that takes seconds under emulation.
"$emulator" -L "$scratch/root" "$scratch/root/usr/bin/python3" -I -c \
  'import base64, ctypes, dataclasses, datetime, json, pathlib, sysconfig, typing, venv; sysconfig.get_config_vars()'

echo "$receipt" >"$scratch/root/.packages"
rm -rf "$root"
mv "$scratch/root" "$root"
