#!/usr/bin/env bash
# Installs this tree for 64-bit Arm under build/arm, and runs Python under qemu: each argument is
# one command line for it.
# Needs Debian or Ubuntu with arm64 in its package sources, but not root.
set -euo pipefail
cd "$(dirname "$0")/../.."
home=$PWD/build/arm
source tests/machines/foreign.sh

host=$(dpkg --print-architecture)
unpack "$host" qemu-user-static
unpack arm64 python3 libstdc++6
python=("$home/$host/usr/bin/qemu-aarch64-static" -L "$home/arm64" "$home/arm64/usr/bin/python3")

install_tree "$("${python[@]}" -c 'import platform; print(platform.python_version())')" \
    manylinux2014_aarch64 manylinux_2_{17..28}_aarch64

for arguments in "$@"; do
    PYTHONPATH=$home/packages FIXTENSOR_CACHE_DIR=$home/kernels "${python[@]}" -P $arguments
done
