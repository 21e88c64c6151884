#!/usr/bin/env bash
# Builds and runs a program outside the checkout, in each way that baton can be
# used. Run it with `tools/dev test-install [WAY...]`; a WAY is a test_* below.
# With --quick, it leaves out the ways that build all of baton with another Bazel.

set -euo pipefail
source tools/scripts/common.sh

readonly checkout=$PWD
readonly program=$checkout/tests/install/consumer/main.cc
readonly hooked_program=$checkout/tests/install/consumer/absl_sync.cc
readonly c_program=$checkout/docs/examples/c_server.c
readonly prefix=$scratch/prefix
readonly skip_status=77

skip() {
  echo "$*" >"$scratch/reason"
  exit "$skip_status"
}

expect_works() {
  [[ $(timeout 60 "$@") == "baton works" ]]
}

needs_library() {
  [[ $(readelf --dynamic "$1") == *"Shared library: [$2"* ]]
}

# compile COMPILER PREFIX MODULE [SOURCE]: builds ./a.out with no flags but
# pkg-config's, which are quoted for a shell.
compile() {
  local flags
  flags=$(PKG_CONFIG_PATH=$2/lib/pkgconfig pkg-config --cflags --libs "$3")
  xargs "$1" -Wall -Wextra -Werror "${4:-$program}" <<<"$flags"
}

install_once() {
  [[ -d $prefix ]] || "$checkout/tools/dev" install "$prefix"
}

package_once() {
  [[ -d $scratch/dist ]] || "$checkout/tools/dev" package "$scratch/dist"
}

# conda_install DIR PACKAGE
conda_install() {
  command -v micromamba || skip "needs micromamba, to get $2 from conda-forge"
  micromamba create --yes --quiet --prefix "$PWD/$1" --channel conda-forge "$2"
}

# use_conda_bazel PACKAGE. It keeps its files under its own prefix.
use_conda_bazel() {
  conda_install bazel "$1"
  export BAZEL=$PWD/bazel/bin/bazel JAVA_HOME=$PWD/bazel/lib/jvm
}

# Commits the checkout, as it stands, to a new repository. Makes a workspace with
# the programs, enters it, and sets `source` to the arguments that fetch baton.
start_bazel_consumer() {
  git init --quiet --bare baton.git
  local git=(git --git-dir="$PWD/baton.git" --work-tree="$checkout")
  "${git[@]}" add --all
  "${git[@]}" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
    commit --quiet --message=snapshot
  source="remote = 'file://$PWD/baton.git', commit = '$("${git[@]}" rev-parse HEAD)'"
  mkdir workspace
  printf 'startup %s\n' --batch "--output_user_root=$PWD/output" >workspace/.bazelrc
  cd workspace
  cp "$program" "$hooked_program" "$c_program" .
  cat >BUILD.bazel <<END
load("@rules_cc//cc:defs.bzl", "cc_binary")
cc_binary(name = "main", srcs = ["main.cc"], deps = ["@baton"])
cc_binary(name = "hooked", srcs = ["absl_sync.cc"], deps = ["@baton//runtime/absl_sync"])
cc_binary(name = "c", srcs = ["c_server.c"], deps = ["@baton//:baton-c"])
END
}

expect_bazel_consumers_work() {
  local name
  for name in main hooked c; do expect_works "bazel-bin/$name"; done
}

workspace_consumer() {
  start_bazel_consumer
  cat >WORKSPACE <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(name = "baton", $source)
load("@baton//tools/bazel:offline.bzl", "offline_repositories")
offline_repositories()
load("@baton//tools/bazel:system.bzl", "baton_dependencies")
baton_dependencies()
END
  run_bazel build --cxxopt=-std=c++20 --copt=-Werror //:all
  expect_bazel_consumers_work
}

# module_consumer [BAZELRC_LINE]
module_consumer() {
  start_bazel_consumer
  cat >MODULE.bazel <<END
bazel_dep(name = "rules_cc", version = "0.2.14")
bazel_dep(name = "baton")
git_override(module_name = "baton", $source)
END
  # This also unpacks it. conda-forge's Bazel 9 fails on --version.
  local major
  major=$("$BAZEL" version | sed -nE 's/^Build label: ([0-9]+)\..*/\1/p')
  "$checkout/tests/install/registry.sh" "${BAZEL%/bin/*}"/share/bazel/install/*/ "$major" ../registry
  printf '%s\n' "common --registry=file://${PWD%/*}/registry --lockfile_mode=off" "$@" >>.bazelrc
  # Bazel 7 would add its default WORKSPACE, which downloads.
  touch WORKSPACE.bzlmod
  "$BAZEL" build --cxxopt=-std=c++20 --copt=-Werror //:all
  expect_bazel_consumers_work
}

test_command() {
  install_once
  [[ $("$prefix/bin/baton" --version) == "baton $(pkg-config --modversion "$prefix/lib/pkgconfig/baton.pc")" ]]
  grep -q "version = \"$(pkg-config --modversion "$prefix/lib/pkgconfig/baton.pc")\"" "$checkout/MODULE.bazel"
  "$prefix/bin/baton" doctor
  if readelf --dynamic "$prefix/bin/baton" | grep -E 'boost|tbb'; then return 1; fi
}

test_c_with_gcc_alone() {
  install_once
  gcc -std=c11 -pedantic -Werror -M -I"$prefix/include" "$c_program" >headers
  if grep -E 'absl|c\+\+' headers; then return 1; fi
  PKG_CONFIG_LIBDIR=/nowhere compile gcc "$prefix" baton-c "$c_program"
  expect_works ./a.out
  needs_library a.out libbaton-c.so.1
  if needs_library a.out libbaton.so || needs_library a.out libabsl; then return 1; fi
  compile gcc "$prefix" baton-c "$checkout/tests/c/c_test.c"
  timeout 60 ./a.out >results
}

test_c_with_cmake() {
  install_once
  cmake -S "$checkout/tests/install/c_consumer" -B . -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_DISABLE_FIND_PACKAGE_absl=ON
  cmake --build .
  expect_works ./server
}

test_abseil_hooks() {
  install_once
  compile g++ "$prefix" baton-absl-sync "$hooked_program"
  expect_works ./a.out
}

# As where Boost's headers are installed, but not the libraries that go with
# them; and with no TBB. The command builds, and says why it skips their rows.
test_bazel_without_peers() {
  mkdir broken
  touch broken/libboost_fiber.a
  printf 'Name: tbb\nDescription: broken\nVersion: 1\nLibs: -lno_tbb\n' >broken/tbb.pc
  printf '#!/bin/sh\nexec gcc -L%s "$@"\n' "$PWD/broken" >broken/gcc
  chmod +x broken/gcc
  start_bazel_consumer
  git clone --quiet ../baton.git ../clone
  cp .bazelrc ../clone/.bazelrc.local
  cd ../clone
  CC=${PWD%/*}/broken/gcc PKG_CONFIG_PATH=${PWD%/*}/broken tools/dev install ../prefix
  ../prefix/bin/baton bench forkjoin --filter='TBB|Boost' >rows
  grep 'without libtbb-dev' rows
  grep 'without libboost-fiber-dev' rows
}

test_pkg_config_shared() {
  install_once
  compile g++ "$prefix" baton
  needs_library a.out libbaton.so
  expect_works ./a.out
}

test_pkg_config_static() {
  install_once
  compile g++ "$prefix" baton-static
  if needs_library a.out libbaton.so; then return 1; fi
  expect_works ./a.out
}

test_clang_and_odd_prefix() {
  "$checkout/tools/dev" install "a prefix"
  compile clang++ "a prefix" baton
  local binary=$PWD/a.out
  cd /
  expect_works "$binary"
}

test_cmake() {
  install_once
  cmake -S "${program%/*}" -B . -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build .
  expect_works ./shared
  expect_works ./static
  expect_works ./absl_sync
  needs_library shared libbaton.so
  if needs_library static libbaton.so; then return 1; fi
}

# The shared libraries export what the committed list says, which is nothing but
# baton's names, and cannot be unloaded.
test_exports() {
  install_once
  "$checkout/tools/package/list_exports.sh" "$prefix"/lib/libbaton{,-c}.so.* >exports
  diff "$checkout/tools/package/exports.txt" exports ||
    die "the exported symbols have changed; if that is meant, run tools/dev exports"
  nm --dynamic --defined-only --demangle "$prefix/lib/libbaton.so" >symbols
  grep -q ' baton::Init(' symbols
  if grep -vE '^[0-9a-f]+ . ([a-zA-Z ]+ for )?baton(::|_)' symbols; then return 1; fi
  if grep -F baton::kernel:: symbols; then return 1; fi
  [[ $(readelf --dynamic "$prefix/lib/libbaton.so") == *NODELETE* ]]
}

# A public function that lacks BATON_API links in the checkout, but not here.
test_examples_link_to_shared_library() {
  install_once
  local example
  for example in "$checkout"/docs/examples/*.cc; do
    compile g++ "$prefix" baton "$example"
  done
}

test_tarball() {
  package_once
  tar --extract --file "$scratch"/dist/baton-*.tar.gz
  mv baton-* moved
  moved/bin/baton --version
  compile g++ "$PWD/moved" baton
  expect_works ./a.out
}

# The package is unpacked here, since a test must not change the machine.
test_deb() {
  package_once
  apt-get install --simulate "$scratch"/dist/baton_*.deb
  if dpkg-deb --field "$scratch"/dist/baton_*.deb Depends | grep -E 'boost|tbb'; then return 1; fi
  dpkg-deb --extract "$scratch"/dist/baton_*.deb .
  usr/bin/baton --version
  grep -qx prefix=/usr usr/lib/pkgconfig/baton.pc
  sed -i "s|^prefix=|prefix=$PWD|" usr/lib/pkgconfig/baton.pc
  compile g++ "$PWD/usr" baton
  [[ $(readelf --dynamic a.out) != *RUNPATH* ]]
  LD_LIBRARY_PATH=$PWD/usr/lib expect_works ./a.out
}

test_debian_bazel_with_clang() {
  [[ -x /usr/bin/bazel ]] || skip "needs Debian's bazel-bootstrap"
  BAZEL=/usr/bin/bazel CC=clang workspace_consumer
}

test_bazel_7_with_gcc_and_current_abseil() {
  use_conda_bazel bazel=7
  conda_install absl libabseil
  CC=gcc PKG_CONFIG_PATH=$PWD/absl/lib/pkgconfig workspace_consumer
  [[ $(ldd bazel-bin/main) == */absl/lib/libabsl_status.so* ]]
}

test_bazel_7_module() {
  use_conda_bazel bazel=7
  module_consumer
}

# Also builds everything that is installed, with baton as the root module.
test_newest_bazel_module() {
  use_conda_bazel bazel
  # The helper programs in this package have no path to its libraries.
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$PWD/bazel/lib" "$BAZEL" >bazel/bin/with-libraries
  chmod +x bazel/bin/with-libraries
  BAZEL=$PWD/bazel/bin/with-libraries
  module_consumer "build --action_env=LD_LIBRARY_PATH --host_action_env=LD_LIBRARY_PATH"
  git clone --quiet ../baton.git ../clone
  cp .bazelrc ../clone/.bazelrc.local
  cd ../clone
  tools/dev install ../prefix
  compile g++ ../prefix baton
  expect_works ./a.out
  ../prefix/bin/baton --version
}

mapfile -t all_ways < <(compgen -A function test_ | cut -d_ -f2-)
if [[ $* == --quick ]]; then
  set --
  for way in "${all_ways[@]}"; do [[ $way == *bazel* ]] || set -- "$@" "$way"; done
fi
for way in "${@:-${all_ways[@]}}"; do
  [[ " ${all_ways[*]} " == *" $way "* ]] || die "unknown way '$way'; the ways are: ${all_ways[*]}"
  mkdir -p "$scratch/$way"
  # Inside an `if` or before `||`, set -e would not stop the test.
  set +e
  (
    set -ex
    cd "$scratch/$way"
    "test_$way"
  ) &>"$scratch/log"
  status=$?
  set -e
  case $status in
    0) echo "[       OK ] $way" ;;
    "$skip_status") echo "[  SKIPPED ] $way: $(<"$scratch/reason")" ;;
    *) cat "$scratch/log" && echo "[  FAILED  ] $way" ;;
  esac
done
find "$scratch" -type d -exec chmod u+w {} +  # Bazel leaves some read-only.
