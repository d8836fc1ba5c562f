#!/bin/sh
# Tries what a stranger would, each time in a clean Debian 12 under chroot. It
# needs root and several GB, and takes the checkout's last commit.
#   packaging/check.sh PACKAGE.deb [package] [source] [root] [sudo]
set -eu
package=$(realpath "$1")
shift
[ $# -gt 0 ] || set -- package source root sudo
cd "$(dirname "$0")/.."
scripts/setup.sh root
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

# The new system reaches its packages as this one does.
# shellcheck disable=SC2016 # apt's own placeholder
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -n 1)
debootstrap --variant=minbase --include=ca-certificates,git,make,sudo bookworm \
    "$scratch/clean" "$mirror" >"$scratch/log" || { tail "$scratch/log"; exit 1; }
for file in /etc/apt/apt.conf.d/*prox* /etc/hosts /etc/pip.conf /usr/local/share/ca-certificates; do
    [ ! -e "$file" ] || cp -rL --parents "$file" "$scratch/clean"
done
chroot "$scratch/clean" update-ca-certificates >/dev/null
git clone --quiet --bare . "$scratch/clean/srv/refract.git"
cp "$package" "$scratch/clean/srv/refract.deb"

# Runs its input there as that user, with mounts that end with it.
afresh() {
    echo "install-check: $1"
    cp -a "$scratch/clean" "$scratch/root"
    cat >"$scratch/root/srv/steps"
    echo 'user ALL=(ALL) NOPASSWD: ALL' >"$scratch/root/etc/sudoers.d/user"
    # shellcheck disable=SC2016 # the inner shell expands these
    unshare --mount sh -euc 'mount --bind "$1" "$1"; mount --rbind /dev "$1/dev"
        mount --rbind /proc "$1/proc"; mount --rbind /sys "$1/sys"
        chroot "$1" useradd --create-home user
        chroot "$1" chown -R "$2" /srv/refract.git
        chroot "$1" runuser -l "$2" -w "$3" -c "sh -eu /srv/steps"' \
        sh "$scratch/root" "$2" "$(env | grep -io '^\(pip_[a-z_]*\|[a-z]*_proxy\)' | paste -sd,)" </dev/null
    rm -rf --one-file-system "$scratch/root"
}

# The main job and the C example, far from any checkout.
use_installed() {
    cat <<END
sudo apt-get install -qq -y --no-install-recommends dataset-fashion-mnist gcc libc6-dev pkgconf >/dev/null
cd "\$(mktemp -d)"
refract simulate $1/share/doc/refract/examples/fashion-mnist.yaml --rounds 10 --out a
test -s a/report.html
cc $1/share/doc/refract/client/examples/arrays.c \$(pkg-config --cflags --libs refract) -o arrays
refract serve --model mlp --input 1x8x8 --classes 3 --scaling none --clients 1 --rounds 1 \
    --listen 127.0.0.1:0 --out b &
until [ -e b/endpoint ]; do sleep 0.1; kill -0 \$!; done
refract invite b --out board.invite
./arrays board.invite board
wait \$!
END
}

clone='git clone --quiet file:///srv/refract.git && cd refract'
for way; do
    case $way in
    package) {
        echo 'apt-get install -qq -y --no-install-recommends /srv/refract.deb >/dev/null'
        use_installed /usr
    } | afresh "the Debian package" root ;;
    source) {
        echo "$clone && make >/dev/null && sudo make install >/dev/null && cd && rm -rf refract"
        use_installed /usr/local
        echo 'sudo apt-get install -qq -y --no-install-recommends python3-venv >/dev/null'
        echo 'python3 -m venv venv && venv/bin/pip install --quiet git+file:///srv/refract.git'
        echo 'venv/bin/refract report a && venv/bin/python -c "import refract; refract.spectrum(\"a\")"'
    } | afresh "make install, and pip, from a git URL" user ;;
    root) echo "$clone && make run && make test" | afresh "the README, as root" root ;;
    sudo) echo "$clone && make run && make test" | afresh "the README, with sudo" user ;;
    *) echo "install-check: there is no way called $way" >&2 && exit 2 ;;
    esac
done
echo "install-check: passed"
