#!/usr/bin/env bash
# Installs this tree for 64-bit Arm under build/arm, and runs Python under qemu: each argument is
# one command line for it.
# Needs Debian or Ubuntu with arm64 in its package sources, but not root.
set -euo pipefail
cd "$(dirname "$0")/../.."
home=$PWD/build/arm

# unpack ARCHITECTURE PACKAGE...: with all that they depend on, and apart from the system's own.
unpack() {
    local root=$home/$1 state=$home/apt/$1
    [ -d "$root" ] && return
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    local apt=(
        apt-get -qq -o APT::Architecture="$1" -o APT::Architectures="$1" -o Debug::NoLocking=1
        -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    )
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${@:2}"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$state/root"; done
    mv "$state/root" "$root"
}

host=$(dpkg --print-architecture)
unpack "$host" qemu-user-static
unpack arm64 python3 libstdc++6
python=("$home/$host/usr/bin/qemu-aarch64-static" -L "$home/arm64" "$home/arm64/usr/bin/python3")

rm -rf "$home/packages" build/lib # setuptools would ship what an earlier build left there
"${PYTHON:-python3}" -m pip install --quiet --target "$home/packages" --only-binary=:all: \
    --python-version "$("${python[@]}" -c 'import platform; print(platform.python_version())')" \
    --platform manylinux2014_aarch64 $(printf -- '--platform manylinux_2_%s_aarch64 ' {17..28}) .

for arguments in "$@"; do
    PYTHONPATH=$home/packages FIXTENSOR_CACHE_DIR=$home/kernels "${python[@]}" -P $arguments
done
