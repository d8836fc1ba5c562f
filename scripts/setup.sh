#!/bin/sh
# Installs what one part of the work needs, if it is missing:
#   build   the compiler and the libraries
#   cross   compilers and an emulator for arm64 and armhf
#   data    Fashion-MNIST
#   deb     the tools that make a Debian package
#   fuzz    clang and libFuzzer
#   lint    clang-format and clang-tidy
#   lirpa   .venv-lirpa, with auto_LiRPA
#   mpi     Open MPI
#   peers   .venv-peers, with Flower and pfl-research
#   python  .venv, with PyTorch, the test tools, and nvcc for where there is none
#   root    debootstrap, for a clean Debian to install into
#   venv    what Python needs to make an environment
# REFRACT_NO_SETUP=1 skips it, for people who install these their own way.
set -eu
cd "$(dirname "$0")/.."
[ -z "${REFRACT_NO_SETUP:-}" ] || exit 0

# make runs several of these at once, and apt will not wait for itself.
exec 9<"scripts/setup.sh"
flock 9

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "setup: this is not Debian; install the equivalents of: $*" >&2
        echo "setup: and then set REFRACT_NO_SETUP=1" >&2
        exit 1
    fi
    missing=
    for package; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null |
            grep -qx installed || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0

    echo "setup: installing$missing" >&2
    as_root=
    if [ "$(id -u)" -ne 0 ]; then
        if ! command -v sudo >/dev/null; then
            echo "setup: no sudo here; as root, run: apt-get install$missing" >&2
            exit 1
        fi
        as_root=sudo
    fi
    $as_root apt-get update -qq || echo "setup: using the old package lists" >&2
    # shellcheck disable=SC2086 # a list of words
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
        --no-install-recommends -o DPkg::Lock::Timeout=300 $missing >/dev/null
}

install_python() {
    install_packages python3-venv protobuf-compiler openssl g++ time \
        chromium fonts-dejavu-core groff-base zsh fish dpkg-dev git
    cmp -s requirements-dev.txt .venv/installed.txt && return 0
    echo "setup: installing PyTorch and the test tools into .venv" >&2
    [ -x .venv/bin/pip ] || /usr/bin/python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check --no-compile \
        -r requirements-dev.txt
    cp requirements-dev.txt .venv/installed.txt
}

install_peers() {
    install_python
    install_packages iproute2 binutils
    cmp -s requirements-peers.txt .venv-peers/installed.txt && return 0
    echo "setup: installing Flower and pfl-research into .venv-peers" >&2
    [ -x .venv-peers/bin/pip ] || /usr/bin/python3 -m venv .venv-peers
    .venv-peers/bin/pip install --quiet --disable-pip-version-check \
        -r requirements-peers.txt
    packages='import site; print(site.getsitepackages()[0])'
    .venv/bin/python -c "$packages" \
        >"$(.venv-peers/bin/python -c "$packages")/pytorch.pth"
    cp requirements-peers.txt .venv-peers/installed.txt
}

install_lirpa() {
    install_packages python3-venv
    cmp -s requirements-lirpa.txt .venv-lirpa/installed.txt && return 0
    echo "setup: installing auto_LiRPA into .venv-lirpa" >&2
    [ -x .venv-lirpa/bin/pip ] || /usr/bin/python3 -m venv .venv-lirpa
    .venv-lirpa/bin/pip install --quiet --disable-pip-version-check --no-deps \
        -r requirements-lirpa.txt
    cp requirements-lirpa.txt .venv-lirpa/installed.txt
}

case "${1:-}" in
build)
    install_packages gcc libc6-dev pkgconf libopenblas-pthread-dev \
        liblapacke-dev libjansson-dev libyaml-dev zlib1g-dev \
        libturbojpeg0-dev libpng-dev libexif-dev libcmocka-dev \
        libprotobuf-c-dev protobuf-c-compiler libxxhash-dev libsodium-dev \
        libcurl4-openssl-dev libmicrohttpd-dev libgnutls28-dev \
        libarchive-dev libcsv-dev libjs-chart.js
    ;;
fuzz) install_packages clang libclang-rt-14-dev ;;
cross)
    install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross \
        gcc-arm-linux-gnueabihf libc6-dev-armhf-cross qemu-user
    ;;
deb) install_packages dpkg-dev ;;
root) install_packages debootstrap git ;;
data) install_packages dataset-fashion-mnist ;;
lint) install_packages clang-format clang-tidy ;;
lirpa) install_lirpa ;;
mpi) install_packages libopenmpi-dev openmpi-bin ;;
peers) install_peers ;;
python) install_python ;;
venv) install_packages python3-venv ;;
*)
    echo "usage: $0 build|cross|data|deb|fuzz|lint|lirpa|mpi|peers|python|root|venv" >&2
    exit 2
    ;;
esac
