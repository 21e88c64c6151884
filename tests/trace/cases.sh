# shellcheck shell=bash
# What the shell tests of this directory share. A case is a function that runs
# in a directory of its own, under `set -e`.

readonly baton=$PWD/tools/cli/baton
readonly subject=$PWD/tests/trace/subject
export planted=$PWD/tests/trace/planted
export shared_subject=$PWD/tests/trace/shared_subject
export PATH=$PATH:/usr/sbin:/sbin
export BATON_SLOTS=1

skip() {
  echo "$*" >skipped
  exit 0
}

fail() {
  echo "$*" >&2
  exit 1
}

# holds FILE FILTER [JQ_FLAG...]: the jq filter is true of the file.
holds() {
  jq --exit-status "${@:3}" "$2" "$1" >/dev/null || fail "not true of $1: $2"
}

# has FILE PATTERN
has() {
  grep -Eq -- "$2" "$1" || fail "no match in $1 for: $2"
}

# refuses STATUS PATTERN COMMAND...: it exits so, and says why.
refuses() {
  local status=0
  "${@:3}" >out 2>err || status=$?
  ((status == $1)) || fail "exit status $status of: ${*:3}"
  has err "$2"
}

# Starts a command that prints "ready", waits for that, and sets `pid`.
start() {
  mkfifo ready
  "$@" >ready &
  pid=$!
  # shellcheck disable=SC2064  # The variable may change.
  trap "kill -KILL $pid 2>/dev/null || true" EXIT
  exec 3<ready
  read -r -t 30 -u 3 || fail "it did not get ready: $*"
}

# The same in a pid namespace of its own.
start_in_namespace() {
  unshare --pid --fork true || skip "cannot make a pid namespace"
  start unshare --pid --kill-child "$@"
  pid=$(pgrep --parent "$pid")
}

# Sets `as_nobody`, a prefix for commands, and `public`, a directory with copies
# of the programs that such commands can reach.
prepare_nobody() {
  ((EUID == 0)) || skip "only root can become another user"
  public=$shared_tmp/${PWD##*/}
  mkdir -m 755 "$public"
  cp "$baton" "$subject" "$public"
  as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)
  "${as_nobody[@]}" true || skip "cannot become another user"
}

# Runs the script again in a mount namespace if it can, so that mounts, and with
# them any pins, end with the test. Sets `own_mounts`.
enter_own_mounts() {
  if [[ ${1:-} != --own-mounts ]] && unshare --mount true 2>/dev/null; then
    exec unshare --mount "$0" --own-mounts
  fi
  own_mounts=${1:-}
  # Only a machine that lacks something is a reason to skip.
  obstacle=$("$baton" trace -- true 2>&1 | grep -E 'tracing needs|refuses tracing')
}

need_bpf() {
  [[ -z $obstacle ]] || skip "$obstacle"
}

# Mounts a BPF file system on ./pins, for bpftool to read.
mount_pins() {
  command -v bpftool >/dev/null && [[ -n $own_mounts ]] && mkdir pins && mount -t bpf bpf pins
}

# Runs the functions whose names begin with case_.
run_cases() {
  local name directory failed=0
  shared_tmp=$(mktemp -d /tmp/baton-test.XXXXXX)
  chmod 755 "$shared_tmp"
  for name in $(compgen -A function "case_${TESTBRIDGE_TEST_ONLY:-}"); do
    directory=$(mktemp -d "$TEST_TMPDIR/XXXXXX")
    (
      set -eo pipefail
      cd "$directory"
      "$name"
    )
    # shellcheck disable=SC2181  # In a condition, `set -e` would do nothing.
    if (($? != 0)); then
      find "$directory" -maxdepth 1 -type f -size -100k -exec grep -Iq . {} \; \
        -exec tail -v -c 6000 {} +
      echo "[  FAILED  ] ${name#case_}"
      failed=1
    elif [[ -e $directory/skipped ]]; then
      echo "[  SKIPPED ] ${name#case_}: $(<"$directory/skipped")"
    else
      echo "[       OK ] ${name#case_}"
    fi
  done
  rm -r "$shared_tmp"
  return "$failed"
}
