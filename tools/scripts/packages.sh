# shellcheck shell=bash
# Installs the Debian packages that a command needs and the machine lacks.

# The group that needs a package, the package, and a test for what it provides.
# Whatever passes the test will do, wherever it came from.
readonly PACKAGES='
library    bazel-bootstrap     find_bazel
library    g++                 has_program g++
library    pkgconf             has_program pkg-config
library    libabsl-dev         has_module absl_any_invocable
library    liburcu-dev         has_module liburcu-bp
library    systemtap-sdt-dev   has_header sys/sdt.h
command    bpftool             has_program bpftool
command    clang               has_program clang
command    libboost-dev        has_header boost/asio.hpp
command    libboost-fiber-dev  has_header boost/fiber/all.hpp
command    libbpf-dev          has_module libbpf
command    libdw-dev           has_module libdw
command    libhttp-parser-dev  has_header http_parser.h
command    libtbb-dev          has_module tbb
command    nlohmann-json3-dev  has_module nlohmann_json
tests      gdb                 has_program gdb
tests      jq                  has_program jq
tests      libcpp-httplib-dev  has_module cpp-httplib
tests      libgc-dev           has_module bdw-gc
tests      libgmock-dev        has_module gmock
tests      libjemalloc-dev     has_module jemalloc
tests      libpython3-dev      has_module python3-embed
tests      libseccomp-dev      has_module libseccomp
tests      libsqlite3-dev      has_module sqlite3
tests      libssl-dev          has_module openssl
tests      libzstd-dev         has_module libzstd
tests      linux-perf          has_program perf
tests      relacy-dev          has_header relacy/relacy.hpp
tests      spin                has_program spin
tests      valgrind            has_program valgrind
guests     cpio                has_program cpio
x86-guest  busybox             has_program busybox
x86-guest  procps              has_program pgrep
x86-guest  qemu-system-x86     has_program qemu-system-x86_64
arm-guest  g++-aarch64-linux-gnu has_program aarch64-linux-gnu-g++
arm-guest  qemu-system-arm     has_program qemu-system-aarch64
package    dpkg-dev            has_program dpkg-shlibdeps
consumers  cmake               has_program cmake
consumers  git                 has_program git
consumers  make                has_program make
format     clang-format        has_program clang-format
format     git                 has_program git
lint       clang-format        has_program clang-format
lint       clang-tidy          has_program clang-tidy
lint       git                 has_program git
lint       shellcheck          has_program shellcheck
'

has_program() {
  PATH=$PATH:/usr/sbin command -v "$1"
}

has_module() {
  pkg-config --exists "$1"
}

has_header() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | g++ -E -x c++ -
}

# Lists the packages of the given groups that are missing. A test can fail for
# want of g++ or pkg-config, so dpkg has the last word.
missing_packages() {
  local group package test argument
  while read -r group package test argument; do
    [[ " $* " == *" $group "* ]] || continue
    "$test" "$argument" </dev/null &>/dev/null && continue
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      echo "$package"
  done <<<"$PACKAGES" | sort -u
}

# Makes sure that the packages of the given groups are there.
need() {
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} > 0)) || return 0

  has_program apt-get >/dev/null ||
    die "install what these Debian packages provide, then try again: ${missing[*]}"
  local install=(apt-get install --yes --no-install-recommends "${missing[@]}")
  local advice="have root run this, then try again: apt-get update && ${install[*]}"
  if ((EUID != 0)); then
    has_program sudo >/dev/null || die "packages are missing; $advice"
    as_root=(sudo)
  fi

  say "installing${as_root:+ with sudo}: ${missing[*]}"
  # One unreachable source fails the update, but need not stop the install.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq >&2 ||
    die "could not install the packages; $advice"

  # A running Bazel server remembers which libraries were missing.
  if find_bazel; then "$BAZEL" shutdown; fi
}
