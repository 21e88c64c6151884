#!/usr/bin/env bash
# Builds and runs a program outside the checkout, in each way that baton can be
# used. Run it with `tools/dev test-install [WAY...]`; a WAY is a test_* below.
# With --quick, it leaves out the ways that build all of baton with another Bazel.

set -euo pipefail
source tools/scripts/common.sh

readonly checkout=$PWD
readonly program=$checkout/tests/install/consumer/main.cc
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

# Builds and runs the program in a workspace that depends on the checkout, as it
# stands, by a git URL.
bazel_consumer() {
  git init --quiet --bare baton.git
  local git=(git --git-dir="$PWD/baton.git" --work-tree="$checkout")
  "${git[@]}" add --all
  "${git[@]}" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
    commit --quiet --message=snapshot
  mkdir workspace
  cp "$program" workspace
  cat >workspace/WORKSPACE <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(name = "baton", remote = "file://$PWD/baton.git", commit = "$("${git[@]}" rev-parse HEAD)")
load("@baton//tools/bazel:offline.bzl", "offline_repositories")
offline_repositories()
load("@baton//tools/bazel:system.bzl", "baton_dependencies")
baton_dependencies()
END
  echo 'cc_binary(name = "main", srcs = ["main.cc"], deps = ["@baton"])' >workspace/BUILD.bazel
  printf 'startup %s\n' --batch "--output_base=$PWD/output" >workspace/.bazelrc
  cd workspace
  run_bazel build --cxxopt=-std=c++20 --copt=-Werror //:main
  expect_works bazel-bin/main
}

test_command() {
  install_once
  [[ $("$prefix/bin/baton" --version) == "baton $(pkg-config --modversion "$prefix/lib/pkgconfig/baton.pc")" ]]
  "$prefix/bin/baton" doctor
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
  needs_library shared libbaton.so
  if needs_library static libbaton.so; then return 1; fi
}

# The shared library exports nothing but baton's names, and cannot be unloaded.
test_exports() {
  install_once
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
    grep -qE 'include [<"](httplib|boost)' "$example" || compile g++ "$prefix" baton "$example"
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
  BAZEL=/usr/bin/bazel CC=clang bazel_consumer
}

test_bazel_7_with_gcc_and_current_abseil() {
  conda_install bazel bazel=7
  conda_install absl libabseil
  BAZEL=$PWD/bazel/bin/bazel JAVA_HOME=$PWD/bazel/lib/jvm CC=gcc \
    PKG_CONFIG_PATH=$PWD/absl/lib/pkgconfig bazel_consumer
  [[ $(ldd bazel-bin/main) == */absl/lib/libabsl_status.so* ]]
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
