#!/usr/bin/env bash
# Verifies scheduler.pml, and that verification fails with a fault planted.

set -euo pipefail
model=$(realpath "$1")
cd "${TEST_TMPDIR:?run this through bazel test}"
cp "$model" scheduler.pml
failed=0

if ! command -v spin >/dev/null; then
  echo "[  SKIPPED ] Spin: spin is not installed"
  exit 0
fi

# verify NAME OPTIMISATION PATTERN [SPIN_FLAG]
verify() {
  spin "${@:4}" -a scheduler.pml
  cc "$2" -w -DSAFETY -DNOFAIR -o pan pan.c
  ./pan -n -w22 >log || true
  if grep -qE "$3" log && ! grep -qE 'too small|out of memory' log; then
    grep -E '^pan:1|states, stored' log
    echo "[       OK ] Spin.$1"
  else
    cat log
    echo "[  FAILED  ] Spin.$1"
    failed=1
  fi
}

verify Holds -O1 'errors: 0$'
verify FailsWithoutEpoch -O0 'assertion violated .*owner' -DWITHOUT_EPOCH
verify FailsWithoutSecondLook -O0 'assertion violated .*step' -DWITHOUT_SECOND_LOOK
exit "$failed"
