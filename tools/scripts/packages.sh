# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets scratch.
# Installs the Debian packages that a command needs and the machine lacks.

# The group that needs a package, the package, and a test for what it provides.
# Whatever passes the test will do, wherever it came from.
readonly PACKAGES='
library    bazel-bootstrap     find_bazel
library    g++                 has_program g++
library    pkgconf             has_program pkg-config
library    libabsl-dev         has_module absl_any_invocable
library    liburcu-dev         has_module liburcu-bp
library    systemtap-sdt-dev   has_library sys/sdt.h
command    bpftool             has_program bpftool
command    clang               has_program clang
command    libbpf-dev          has_module libbpf
command    libdw-dev           has_module libdw
command    libhttp-parser-dev  has_library http_parser.h -lhttp_parser
command    nlohmann-json3-dev  has_module nlohmann_json
peers      libboost-dev        has_library boost/asio.hpp
peers      libboost-fiber-dev  has_library boost/fiber/all.hpp -l:libboost_fiber.a -l:libboost_context.a
peers      libtbb-dev          has_module tbb
tests      curl                has_program curl
tests      gdb                 has_program gdb
tests      jq                  has_program jq
tests      libboost-dev        has_library boost/asio.hpp
tests      libcpp-httplib-dev  has_module cpp-httplib
tests      libevent-dev        has_module libevent
tests      libgc-dev           has_module bdw-gc
tests      libgmock-dev        has_module gmock
tests      libjemalloc-dev     has_module jemalloc
tests      libpython3-dev      has_module python3-embed
tests      libseccomp-dev      has_module libseccomp
tests      libsqlite3-dev      has_module sqlite3
tests      libssl-dev          has_module openssl
tests      libthrift-dev       has_module thrift-nb
tests      libzstd-dev         has_module libzstd
tests      linux-perf          has_program perf
tests      openssl             has_program openssl
tests      relacy-dev          has_library relacy/relacy.hpp
tests      spin                has_program spin
tests      sqlite3             has_program sqlite3
tests      valgrind            has_program valgrind
slow       libgrpc++-dev       has_module grpc++
slow       libprotobuf-dev     has_module protobuf
slow       protobuf-compiler   has_program protoc
slow       protobuf-compiler-grpc has_program grpc_cpp_plugin
compdb     jq                  has_program jq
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

# has_library HEADER [FLAG...]. A header alone proves nothing: Debian puts all of
# Boost's in one package, and each of its libraries in another.
has_library() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\nint main() {}\n' "$1" |
    g++ -x c++ - -o "$scratch/probe" "${@:2}"
}

has_module() {
  local flags
  flags=$(pkg-config --libs "$1") && read -ra flags <<<"$flags" && has_library cstddef "${flags[@]}"
}

# Lists the packages of the given groups that are missing.
missing_packages() {
  local group package test
  while read -r group package test; do
    [[ " $* " == *" $group "* ]] || continue
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]] || continue
    read -ra test <<<"$test"
    "${test[@]}" </dev/null &>/dev/null || echo "$package"
  done <<<"$PACKAGES" | sort -u
}

# Installs packages, or says why not and fails. It removes none to make room, as
# apt would another version of Boost.
install_packages() {
  local as_root=() install=(apt-get install --yes --no-remove --no-install-recommends "$@")
  local advice="have root run this, then try again: apt-get update && ${install[*]}"
  if ! has_program apt-get >/dev/null; then
    say "install what these Debian packages provide, then try again: $*"
    return 1
  fi
  if ((EUID != 0)); then
    as_root=(sudo)
    has_program sudo >/dev/null || { say "packages are missing; $advice" && return 1; }
  fi

  say "installing${as_root:+ with sudo}: $*"
  # One unreachable source fails the update, but need not stop the install.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq >&2 ||
    { say "could not install the packages; $advice" && return 1; }

  # A running Bazel server remembers which libraries were missing.
  if find_bazel; then "$BAZEL" shutdown; fi
}

# Makes sure that the packages of the given groups are there.
need() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}" || exit 1
}

# Installs those of the benchmark's peers that apt can add without a conflict.
want_peers() {
  local package possible=()
  for package in $(missing_packages peers); do
    if apt-get install --simulate --no-remove "$package" &>/dev/null; then
      possible+=("$package")
    else
      say "going on without $package, which apt cannot add; the benchmark skips its rows"
    fi
  done
  ((${#possible[@]} == 0)) || install_packages "${possible[@]}" ||
    say "going on without them; the benchmark skips their rows"
}
