#!/bin/sh
# Installs into a scratch folder, and makes a Debian package of that.
#   packaging/deb.sh refract|refract-client VERSION FOLDER [ARCHITECTURE]
# make gives it BUILD and MAKE. DEBFULLNAME and DEBEMAIL name the maintainer.
set -eu
package=$1 version=$2 out=$3 architecture=${4:-$(dpkg --print-architecture)}
umask 022
triplet=$(dpkg-architecture -a"$architecture" -qDEB_HOST_MULTIARCH 2>/dev/null)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root doc=$scratch/root/usr/share/doc/$package

# A client needs the same packages on every architecture, so this machine's
# build speaks for all. The modules are loaded only on demand, and add none.
native=$(realpath "${NATIVE:-$BUILD}")
mkdir "$scratch/debian" && touch "$scratch/debian/control"
depends=$(cd "$scratch" && dpkg-shlibdeps -O "$native/$package" "$native/librefract.so.0" \
    2>"$scratch/log") || { cat "$scratch/log" >&2; exit 1; }
depends=${depends#*=}

if [ "$package" = refract ]; then
    target=install
    relations="Depends: $depends, libopenblas0-pthread
Suggests: dataset-fashion-mnist, openmpi-bin
Provides: refract-client
Conflicts: refract-client
Replaces: refract-client"
    description="federated learning by spectral sharding
 Devices too weak to train a whole model each train a few singular terms of
 every layer. This has the server, the simulator, the client and the C library."
else
    target=install-client
    relations="Depends: $depends"
    description="a device's side of a Refract federation
 The client program and the C library, with nothing of the server."
fi

$MAKE -s $target DESTDIR="$root" PREFIX=/usr LIBDIR="/usr/lib/$triplet"
find "$root/usr/bin" "$root/usr/lib" -type f ! -name '*.pc' \
    -exec "$triplet-strip" --strip-unneeded {} +
gzip -9n "$root"/usr/share/man/man1/*
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
mkdir -p "$doc" "$root/DEBIAN" "$out"
{
    echo "Refract is under the Apache License 2.0: /usr/share/common-licenses/Apache-2.0"
    [ "$package" != refract ] || {
        printf '\nThe program embeds Chart.js.\n\n'
        cat /usr/share/doc/libjs-chart.js/copyright 2>/dev/null || echo "It is under the MIT License."
    }
} >"$doc/copyright"

echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
cat >"$root/DEBIAN/control" <<END
Package: $package
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The Refract project}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Section: science
Priority: optional
$relations
Description: $description
END
file=$out/${package}_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$file" >/dev/null
echo "  DEB  $file"
