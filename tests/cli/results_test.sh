#!/usr/bin/env bash
# The totals that tools/dev prints count each case once, and hide no failure.

set -euo pipefail
source tools/scripts/results.sh
cd "$TEST_TMPDIR"

cat >gtest.log <<'END'
[==========] Running 3 tests from 1 test suite.
[ RUN      ] A.Passes
[       OK ] A.Passes (0 ms)
[ RUN      ] A.Skips
a_test.cc:9: Skipped
needs root
[  SKIPPED ] A.Skips (0 ms)
[ RUN      ] A.Fails
[  FAILED  ] A.Fails (12 ms)
[==========] 3 tests from 1 test suite ran. (12 ms total)
[  SKIPPED ] A.Skips
[  FAILED  ] A.Fails
END
echo '[       OK ] B.BeforeTheCrash (0 ms)' >'cut short.log'
echo 'hello' >plain.log

event() {
  printf '{"id": {"testResult": {"label": "%s"}}, "testResult": {"status": "%s",
    "testActionOutput": [{"name": "test.log", "uri": "file://%s"}]}}\n' "$1" "$2" "$PWD/$3"
}
{
  event //a FAILED gtest.log
  event //b TIMEOUT cut%20short.log
  event //c PASSED plain.log
} >events

if results_from_bazel events 3 | summarize >summary; then exit 1; fi
diff - summary <<'END'
skipped: //a A.Skips: needs root
FAILED: //a A.Fails
FAILED: //b: TIMEOUT
3 passed, 2 failed, 1 skipped
END

event //c PASSED plain.log >events
[[ $(results_from_bazel events 0 | summarize) == "1 passed, 0 failed" ]]
# Another target did not build.
[[ $(results_from_bazel events 1 | summarize) == *"1 passed, 1 failed" ]]
