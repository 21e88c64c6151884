#!/usr/bin/env bash
# spin_test.sh MODEL [FAULT]
#
# Verifies the model. Given one of its WITHOUT_ macros, it passes only if an
# assertion then fails.

set -euo pipefail
model=$(realpath "$1")
fault=${2:-}
cd "${TEST_TMPDIR:?run this through bazel test}"
cp "$model" scheduler.pml

if ! command -v spin >/dev/null; then
  echo "[  SKIPPED ] Spin: spin is not installed"
  exit 0
fi

expected='errors: 0$'
[[ -z $fault ]] || expected='^pan:1: assertion violated'

spin ${fault:+"-D$fault"} -a scheduler.pml
cc -O1 -w -DSAFETY -DNOFAIR -o pan pan.c
./pan -n -w22 >log || true
if grep -qE "$expected" log && ! grep -qE 'too small|out of memory' log; then
  grep -E '^pan:1|states, stored' log
  echo "[       OK ] Spin.${fault:-Holds}"
else
  cat log
  echo "[  FAILED  ] Spin.${fault:-Holds}"
  exit 1
fi
