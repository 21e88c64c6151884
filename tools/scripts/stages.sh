# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets scratch.
# Runs commands, whether or not earlier ones failed, and totals their results.
# Needs common.sh and results.sh.

# stage NAME COMMAND...: collects the command's results under NAME. A command
# that fails without naming a failed case counts as one.
stage() {
  local name=$1 start=$SECONDS results=$scratch/stage-$1
  shift
  echo "=== $name: $*"
  : >"$results"
  BATON_RESULTS_FILE=$results "$@" || grep -q ^FAIL "$results" || echo "FAIL $*" >>"$results"
  sed -i "s/ / [$name] /" "$results"
  echo "=== $name took $((SECONDS - start)) s"
}

summarize_stages() {
  echo "=== all stages took $SECONDS s"
  cat "$scratch"/stage-* | summarize
}

# The sanitizers check the library, and so leave out the tools and the models.
sanitizer_stage() {
  stage "$1" tools/dev test --config="$1" --build_tests_only \
    //tests/... -//tests/{bench,cli,docs,kernels,model}/...
}
