# shellcheck shell=bash
# Compares Serve with a leader/followers pool, in a guest of one CPU whose clock
# advances a nanosecond for each instruction. So the host's speed and load do not
# matter, but neither do caches: trust the ratios only.

compare_loads() {
  local label=//tools/cli:baton
  local rows='^server/(mixed-8000|block-compute)/(baton Serve$|followers)'
  echo "$label tools/cli/baton bench server --json --samples=3 --filter='$rows' 2>/tmp/errors" \
    "|| ! cat /tmp/errors" >"$scratch/jobs"
  run_jobs "$scratch/jobs" -accel tcg -icount shift=0,sleep=off -smp 1
  job_output "$scratch/console" "$label" | print_loads ||
    echo "FAIL [$guest] $label gave no figures for the loads" >>"$scratch/results"
}

# Reads the JSON of `baton bench`.
print_loads() {
  jq -r '.suites[0].tables[] | . as $table
    | ["short_p99", "short p99"], ["long_p99", "long p99"], ["cpu", "CPU/request"] | . as [$key, $what]
    | [$table.name, $what, ($table.rows[] | .metrics[$key].median / 1000)] | @tsv' |
    awk -F'\t' '
      NR == 1 { printf "  %-28s %9s %9s %6s\n", "medians, in us", "Serve", "followers", "ratio" }
      NF != 4 { exit 1 }
      { printf "  %-15s %-12s %9.0f %9.0f %6.2f\n", $1, $2, $3, $4, $3 / $4 }
      END { if (NR != 6) exit 1 }'
}
