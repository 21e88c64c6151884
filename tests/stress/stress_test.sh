#!/usr/bin/env bash
# A few seconds of the stress program, and a check that it reports a hang.

set -uo pipefail
readonly stress=$1
ulimit -c 0
failed=0

# check NAME STATUS PATTERN COMMAND...
check() {
  local name=$1 expected=$2 pattern=$3 output status
  shift 3
  output=$("$@" 2>&1)
  status=$?
  if ((status == expected)) && [[ $output =~ $pattern ]]; then
    echo "[       OK ] $name"
  else
    printf '%s\nexit status %d\n[  FAILED  ] %s\n' "$output" "$status" "$name"
    failed=1
  fi
}

check passes 0 'slots=64.*PASSED: .* with [1-9][0-9]* delays, [1-9]' \
  "$stress" --duration=4s --rounds=12 --seed=1
check passes_without_rseq 0 PASSED env GLIBC_TUNABLES=glibc.pthread.rseq=0 \
  "$stress" --duration=2s --rounds=4 --seed=2
check hang_prints_seed_and_fibers 134 'FAILED: hang.*--seed=3 --round=1.*driver 0' \
  "$stress" --duration=20s --rounds=1 --seed=3 --patience=-19s
check unknown_scenario_is_refused 2 'must be one of: fork_join' \
  "$stress" --scenario=none
exit "$failed"
