# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets scratch.
# Unpacks Debian packages of any architecture into a cache, mostly for guests.
# It uses the machine's apt sources with lists of its own, so it needs no root
# and installs nothing. Delete the cache to get newer packages.

readonly guest_cache=${XDG_CACHE_HOME:-$HOME/.cache}/baton

# private_apt ARCH PROGRAM ARG...: apt, as on a machine of that architecture
# with nothing installed.
private_apt() {
  local state=$scratch/apt-$1
  local options=(
    -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    -o Acquire::Languages=none -o Acquire::Retries=1
  )
  if [[ ! -d $state ]]; then
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    # One unreachable source fails the update, but need not stop a download.
    apt-get "${options[@]}" update >&2 || true
  fi
  "$2" "${options[@]}" "${@:3}"
}

# fetch_kernel ARCH SERIES: prints the path of the newest cloud kernel of a
# series such as 6.1, or nothing if apt has none.
fetch_kernel() {
  local kernel=$guest_cache/vmlinuz-$2-$1 work=$scratch/kernel-$2-$1 package
  if [[ ! -f $kernel ]]; then
    package=$(private_apt "$1" apt-cache pkgnames "linux-image-$2." |
      sed -n "/-cloud-$1\$/p" | sort --version-sort | tail -n 1)
    [[ -n $package ]] || return 0
    say "downloading $package"
    mkdir -p "$work" "$guest_cache"
    (cd "$work" && private_apt "$1" apt-get download "$package" >&2)
    dpkg-deb --fsys-tarfile "$work"/*.deb |
      tar --extract --to-stdout --wildcards '*/vmlinuz*' >"$kernel.$$"
    mv "$kernel.$$" "$kernel"
  fi
  echo "$kernel"
}

# fetch_sysroot ARCH PACKAGE...: prints the path of a tree with the packages and
# all that they depend on.
fetch_sysroot() {
  local sysroot archive link
  sysroot=$guest_cache/sysroot-$1-$(cksum <<<"$*" | cut -d' ' -f1)
  if [[ ! -d $sysroot ]]; then
    say "downloading for $1: ${*:2}"
    private_apt "$1" apt-get install --download-only --yes --no-install-recommends "${@:2}" >&2
    mkdir -p "$sysroot.$$"
    for archive in "$scratch/apt-$1"/archives/*.deb; do
      dpkg-deb --extract "$archive" "$sysroot.$$"
    done
    # An absolute link would lead out of the tree.
    find "$sysroot.$$" -lname '/*' | while read -r link; do
      ln -sfn "$sysroot$(readlink "$link")" "$link"
    done
    mv "$sysroot.$$" "$sysroot"
  fi
  echo "$sysroot"
}

# fetch_promtool: prints the path of Prometheus's checker. Installing its package
# would start a server.
fetch_promtool() {
  local promtool=$guest_cache/promtool work=$scratch/promtool
  if [[ ! -x $promtool ]]; then
    mkdir -p "$work" "$guest_cache"
    (cd "$work" && private_apt "$(dpkg --print-architecture)" apt-get download prometheus >&2)
    dpkg-deb --fsys-tarfile "$work"/*.deb | tar --extract --directory="$work" ./usr/bin/promtool
    mv "$work/usr/bin/promtool" "$promtool"
  fi
  [[ -x $promtool ]] && echo "$promtool"
}
