# shellcheck shell=bash
# Counts test cases. A result is a line: PASS, FAIL or SKIP, a space, and text.

# Prints the results in FILE, the log of the test NAME. It holds GoogleTest's
# output, or lines of the same form, where a skip is "NAME: reason".
results_from_log() {
  awk -v test="$1" '
    /^\[==========\]/ { recap = / ran\./ }
    recap { next }
    /^\[ RUN      \]/ { reason = ""; explaining = 0 }
    /^\[( +OK |  FAILED  |  SKIPPED )\] / {
      name = substr($0, 14)
      sub(/ \([0-9]+ ms\)$/, "", name)
      if ($2 == "OK") print "PASS", test, name
      if ($2 == "FAILED") print "FAIL", test, name
      if ($2 == "SKIPPED") print "SKIP", test, name (reason == "" ? "" : ":" reason)
      explaining = 0
    }
    explaining && NF { reason = reason " " $0 }
    /: Skipped$/ { explaining = 1 }
  ' "$2"
}

# results_from_test NAME STATUS FILE: the same for a test that ended with STATUS,
# PASSED or a reason. A test that names no cases counts as one, and so does a
# crash or a timeout.
results_from_test() {
  local results
  results=$(results_from_log "$1" "$3")
  [[ -z $results ]] || echo "$results"
  if [[ $2 != PASSED ]]; then
    grep -q ^FAIL <<<"$results" || echo "FAIL $1: $2"
  elif [[ -z $results ]]; then
    echo "PASS $1"
  fi
}

# Prints the results of a `bazel test`, given its build events and exit status.
results_from_bazel() {
  local label status uri failed=0
  while read -r label status uri; do
    uri=${uri#file://}
    results_from_test "$label" "$status" "$(printf '%b' "${uri//%/\\x}")"
    [[ $status == PASSED ]] || failed=1
  done < <(jq -r 'select(.testResult) | [
      .id.testResult.label,
      .testResult.status,
      (.testResult.testActionOutput[]? | select(.name == "test.log").uri)
    ] | join(" ")' "$1")
  (($2 == 0 || failed)) || echo "FAIL bazel test: exit status $2"
}

# Reads results, lists the skips and failures, and prints the totals. Fails if
# a case did. Also appends the results to $BATON_RESULTS_FILE, if that is set.
summarize() {
  tee -a "${BATON_RESULTS_FILE:-/dev/null}" | awk '
    { count[$1]++ }
    $1 == "SKIP" { print "skipped: " substr($0, 6) }
    $1 == "FAIL" { failures = failures "FAILED: " substr($0, 6) "\n" }
    END {
      printf "%s%d passed, %d failed", failures, count["PASS"], count["FAIL"]
      print count["SKIP"] ? ", " count["SKIP"] " skipped" : ""
      exit count["FAIL"] > 0
    }'
}
