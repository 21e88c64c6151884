#!/usr/bin/env bash
# The conventions that the `baton` command and every subcommand follow.

set -uo pipefail

readonly baton=tools/cli/baton
failed=0

# expect STATUS STREAM PATTERN ARG...: baton exits with STATUS, and writes text
# that matches PATTERN to STREAM, out or err, and nothing to the other.
expect() {
  local status=$1 stream=$2 pattern=$3 other=out
  shift 3
  [[ $stream == err ]] || other=err
  "$baton" "$@" >"$TEST_TMPDIR/out" 2>"$TEST_TMPDIR/err"
  if (($? == status)) && [[ $(<"$TEST_TMPDIR/$stream") =~ $pattern && ! -s $TEST_TMPDIR/$other ]]; then
    echo "[       OK ] baton $*"
  else
    cat "$TEST_TMPDIR"/{out,err}
    echo "[  FAILED  ] baton $*"
    failed=1
  fi
}

expect 0 out '^baton [0-9]+\.[0-9]+\.[0-9]+$' --version
expect 0 out '^Usage: baton COMMAND' --help
expect 2 err '^Usage: baton COMMAND'
expect 2 err "unknown command 'nonesuch'" nonesuch
expect 2 err "unknown command 'nonesuch'" help nonesuch

for command in $("$baton" --help | sed -nE 's/^  ([a-z]+) .*/\1/p'); do
  expect 0 out "^Usage: baton $command .*Examples:.*baton $command" help "$command"
  expect 2 err "^baton $command: unknown flag --nonesuch" "$command" --nonesuch
done

"$baton" --version >/dev/full
if (($? != 1)); then
  echo "[  FAILED  ] lost output is a failure"
  failed=1
fi
exit "$failed"
