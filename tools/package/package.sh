#!/usr/bin/env bash
# package.sh TREE DIR: writes //tools/package:tree to DIR as a tarball and a .deb.

set -euo pipefail
umask 022
source tools/scripts/common.sh

tree=$1
out=$2
mkdir -p "$out"

stage=$scratch/debian/baton
DESTDIR=$stage tools/package/install.sh "$tree" /usr 2>/dev/null
version=$(sed -n 's/^Version: //p' "$stage/usr/lib/pkgconfig/baton.pc")

name=baton-$version-linux-$(uname -m)
mkdir "$scratch/$name"
tar --extract --file="$tree" --directory="$scratch/$name"
tar --create --gzip --file="$out/$name.tar.gz" --directory="$scratch" \
  --sort=name --owner=0 --group=0 --numeric-owner "$name"
echo "$out/$name.tar.gz"

# dpkg-shlibdeps expects to run in a source package.
mkdir "$stage/DEBIAN"
touch "$scratch/debian/control"
libraries=$(cd "$scratch" && dpkg-shlibdeps -O --warnings=0 -xbaton -l"$stage/usr/lib" "$stage"/usr/{bin/baton,lib/*.so.*}) ||
  die "a .deb can be made only from a build against Debian's own libraries"

architecture=$(dpkg --print-architecture)
cat >"$stage/DEBIAN/control" <<END
Package: baton
Version: $version
Architecture: $architecture
Maintainer: The baton project
Section: libdevel
Priority: optional
Installed-Size: $(du --summarize --apparent-size --block-size=1K "$stage/usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, libabsl-dev, liburcu-dev
Description: fiber scheduler for Linux
 baton runs fibers that are real kernel threads, and decides in user space
 which one runs. This package holds the C++20 and C libraries, their headers,
 and the baton command for benchmarks, tracing and inspection.
END
echo "activate-noawait ldconfig" >"$stage/DEBIAN/triggers"

deb=$out/baton_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$stage" "$deb" >/dev/null
echo "$deb"
