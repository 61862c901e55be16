# What arm.sh and windows.sh share. Each sets `home`, under which everything is put.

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

pip_install() { "${PYTHON:-python3}" -m pip install --quiet --only-binary=:all: "$@"; }

# install_tree PYTHON_VERSION PLATFORM...: this tree, and its dependencies' wheels for those.
install_tree() {
    rm -rf "$home/packages" build/lib # setuptools would ship what an earlier build left there
    pip_install --target "$home/packages" --python-version "$1" $(printf -- '--platform %s ' "${@:2}") .
}
