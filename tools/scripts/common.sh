# shellcheck shell=bash
# What the scripts share: messages, a scratch directory and calling Bazel.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say() {
  echo "${0##*/}: $*" >&2
}

die() {
  say "$@"
  exit 1
}

# Prints the major version of the given Bazel. Debian's 4.2 does not know its own.
bazel_major() {
  "$1" --version 2>/dev/null | sed -nE 's/^bazel no_version/4/p; s/^bazel ([0-9]+)\..*/\1/p'
}

# Sets BAZEL, unless it is set, to the first Bazel that can build a WORKSPACE
# with the native C++ rules, and so needs no network.
find_bazel() {
  local candidate
  [[ -z ${BAZEL:-} ]] || return 0
  for candidate in bazel /usr/bin/bazel; do
    if [[ $(bazel_major "$candidate") == [4-7] ]]; then
      export BAZEL=$candidate
      return 0
    fi
  done
  return 1
}

# Runs a Bazel command. The flag that turns off Bzlmod, which needs a network,
# is unknown to Bazel 4 and so cannot stand in .bazelrc.
run_bazel() {
  find_bazel || die "found no Bazel of version 4 to 7; set BAZEL to use a later one"
  local flags=()
  [[ $(bazel_major "$BAZEL") != 7 ]] || flags+=(--noenable_bzlmod)
  "$BAZEL" "$1" "${flags[@]}" "${@:2}"
}
