#!/bin/sh
# Unpacks Debian's packages for another architecture, with all that they need,
# into a folder. apt gets a state of its own, so the system's is left alone.
#   packaging/sysroot.sh FOLDER ARCHITECTURE PACKAGE...
set -eu
root=$(realpath -m "$1")
architecture=$2
shift 2

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$root" "$state/lists/partial" "$state/archives/partial"
: >"$state/status"
private_apt() {
    apt-get -qq -o "APT::Architecture=$architecture" \
        -o "APT::Architectures=$architecture" -o "APT::Sandbox::User=$(id -un)" \
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" \
        -o "Dir::Cache=$state" -o "Dir::Cache::archives=$state/archives" "$@"
}
private_apt update || echo "sysroot: using the package lists that came" >&2
private_apt install --download-only --no-install-recommends -y "$@"
for package in "$state"/archives/*.deb; do
    dpkg -x "$package" "$root"
done

# An absolute link would lead out of the folder.
find "$root" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$root$(readlink "$link")" "$link"
done
