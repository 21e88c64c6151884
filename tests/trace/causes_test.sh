#!/usr/bin/env bash
# Plants each cause of slow requests in a running service, and checks that the
# tracer's first finding names it.
# shellcheck disable=SC2016  # jq has variables too.

# shellcheck source=tests/trace/cases.sh
source tests/trace/cases.sh
enter_own_mounts "$@"

# The service gets one CPU, and a priority that keeps causes that were not
# planted off it.
cpu=$(sed -n 's/^Cpus_allowed_list:.*[^0-9]\([0-9][0-9]*\)$/\1/p' /proc/self/status)
readonly favoured=(nice -n -19 taskset -c "$cpu")
# With autogroups, a nice value counts only within a session. The test's is its own.
if [[ -z $obstacle && -w /proc/self/autogroup ]]; then echo -19 >/proc/self/autogroup; fi

plant() {
  need_bpf
  start "${favoured[@]}" "$planted" "$1"
}

# first_cause THRESHOLD FILTER [FLAG...]: traces, and the jq filter is true of
# the first cause.
first_cause() {
  "$baton" trace --pid="$pid" --duration=700ms --slow="$1" --json "${@:3}" >trace.json
  jq -c '.causes[:5][] | [.delay_ns, .own_ns, .summary]' trace.json >causes
  holds trace.json ".causes[0] | .delay_ns > 0 and ($2)"
  holds trace.json '.dropped == 0 and (.slow | length) == .slow_summary.count'
  holds trace.json '.slow_summary.threshold_ns as $threshold | all(.slow[];
    .total_ns > $threshold and .total_ns == ([.parts[].ns] | add)
    and .total_ns == .queued_ns + .on_cpu_ns + .runnable_ns + .blocked_ns + .waiting_ns)'
  holds trace.json 'all(.causes[], .long_runners[]; all(.stack[]; startswith("baton::") | not))'
}

# The kernel's own estimate agrees, if the jq filter is true of its key.
bpftool_agrees() {
  [[ -d pins/baton ]] || skip "the finding is right, but bpftool or a BPF file system is missing"
  # As docs/tracing.md has it.
  bpftool map dump pinned pins/baton/maps/delays | tee delays.json |
    jq -c 'group_by(.key.offence, .key.name) | max_by(map(.value.total_ns) | add)
      | max_by(.value.total_ns).key' >top.json
  "$baton" trace --unpin=pins/baton
  holds top.json "$1"
}

# The same as first_cause, and leaves the programs pinned if it can.
first_cause_pinned() {
  if mount_pins; then first_cause "$@" --pin=pins/baton; else first_cause "$@"; fi
}

case_a_std_mutex_held_over_a_sleep() {
  plant std_mutex
  first_cause_pinned 2ms '[.kind, .doing, .name, .function, .call]
    == ["lock", "blocked", "shop", "shop::RefreshCache()", "usleep"]'
  bpftool_agrees '[.offence, .name] == ["BATON_HELD_LOCK", "shop"]'
}

case_a_baton_mutex_held_over_a_blocking_region() {
  plant baton_mutex
  first_cause_pinned 2ms '[.kind, .doing, .name, .function]
    == ["lock", "blocked", "flusher", "shop::FlushJournal()"]'
  holds trace.json 'any(.slow[] | select(.name == "shop").parts[0];
    .state == "waiting" and .holder == "flusher" and (.lock | startswith("0x")))'
  holds trace.json '.slotless_calls[0] | [.name, .function] == ["flusher", "shop::FlushJournal()"]'
  bpftool_agrees '[.offence, .name] == ["BATON_HELD_LOCK", "flusher"]'
}

case_a_compaction_that_computes_after_fsync() {
  plant compaction
  first_cause 200us '[.kind, .name, .function] == ["computing", "compaction", "shop::MergeTables()"]' \
    --timeline=timeline.json
  holds trace.json '.long_runners[0] | [.name, .function] == ["compaction", "shop::MergeTables()"]'
  holds timeline.json '[.traceEvents[] | select(.ph == "X" and .pid == 2)]
    | any(.name == "compaction") and any(.name == "compaction [runnable]")
    and all(group_by(.tid)[]; . as $lane
      | all(range(1; length); $lane[. - 1].ts + $lane[. - 1].dur < $lane[.].ts))'
}

readonly compression='[.kind, .name, .function, .call]
  == ["computing", "shop", "shop::CompressCatalogue()", "ZSTD_compress"]'

case_a_handler_that_sleeps_and_then_compresses() {
  plant sleep_then_compress
  first_cause 2ms "$compression" --folded=folded
  holds trace.json 'any(.causes[]; .kind == "blocked" and .function == "shop::AskDatabase()" and .own_ns > 0)'
  has folded '^computing;shop;shop::Handle;shop::Answer;shop::CompressCatalogue;ZSTD_compress[; ]'
  ! grep -Ev '^[a-z_]+(;[^;]+)* [0-9]+$' folded
}

case_a_handler_that_only_compresses() {
  plant compress
  first_cause_pinned 2ms "$compression"
  holds trace.json '[.long_runners[] | select(.function == "shop::CompressCatalogue()")] | length == 1'
  bpftool_agrees '[.offence, .name] == ["BATON_RAN_LONG", "shop"]'
  # Most of the delay is to other compressions, and the estimate counts that too.
  holds delays.json 'map(select(.key.offence == "BATON_RAN_LONG").value.total_ns) | add > $exact / 3' \
    --argjson exact "$(jq '.causes[0].delay_ns' trace.json)"
}

case_another_process_on_the_cpu() {
  need_bpf
  # One of equal priority may hardly delay it.
  start nice -n -5 taskset -c "$cpu" "$planted" render
  cp "$planted" neighbour
  "${favoured[@]}" ./neighbour spin &
  local neighbour=$!
  # shellcheck disable=SC2064  # The variable is local.
  trap "kill -KILL $pid $neighbour" EXIT
  first_cause_pinned 1ms '[.kind, .name] == ["process", "neighbour"]'
  renice 0 -p "$neighbour" >out
  "$baton" doctor --pid="$pid" --json >doctor.json
  holds doctor.json '.checks.neighbours | .status == "limited"
    and (.detail | contains("the busiest is neighbour (\($id))"))' --arg id "$neighbour"
  taskset -c "$cpu" "$baton" doctor --json >doctor.json
  holds doctor.json '.checks.neighbours.status == "limited"'
  bpftool_agrees '[.offence, .name] == ["BATON_OTHER_PROCESS", "neighbour"]'
}

# Sets `cgroup` to a new one below our own, with a twentieth of a CPU.
make_small_cgroup() {
  local own
  own=$(sed -n 's/^[0-9]*:\([^:]*,\)\{0,1\}cpu\(,[^:]*\)\{0,1\}://p' /proc/self/cgroup)
  if [[ -n $own ]]; then
    cgroup=/sys/fs/cgroup/cpu$own/baton-test-$$
    mkdir "$cgroup" && echo 40000 >"$cgroup/cpu.cfs_period_us" && echo 2000 >"$cgroup/cpu.cfs_quota_us"
  else
    cgroup=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/baton-test-$$
    mkdir "$cgroup" && echo 2000 40000 >"$cgroup/cpu.max"
  fi
}

remove_cgroup() {
  kill -KILL "$pid"
  # The client follows it in a moment.
  until rmdir "$cgroup"; do sleep 0.05; done
} 2>/dev/null

case_a_spent_quota() {
  need_bpf
  trap 'rmdir "$cgroup" 2>/dev/null || true' EXIT
  make_small_cgroup 2>err || skip "cannot make a cgroup with a quota"
  start bash -c 'echo $$ >"$0" && exec "$@"' "$cgroup/cgroup.procs" "${favoured[@]}" "$planted" render
  trap remove_cgroup EXIT
  first_cause_pinned 5ms '.kind == "quota"'
  "$baton" doctor --pid="$pid" --json >doctor.json
  holds doctor.json '.checks | .quota.status == "limited" and (.quota.detail | endswith("quota of 0.05"))
    and .throttling.status == "limited" and .policy.status == "ok"'
  bpftool_agrees '.offence == "BATON_QUOTA"'
}

case_a_fiber_held_back_by_max_concurrency() {
  plant max_concurrency
  first_cause_pinned 5ms '[.kind, .name, .limit] == ["max_concurrency", "shop", 2]'
  holds trace.json 'any(.causes[]; [.kind, .reason] == ["waiting", "sleep"] and .own_ns > 0)'
  bpftool_agrees '[.offence, .name] == ["BATON_MAX_CONCURRENCY", "shop"]'
}

# With no flag the tracer leaves out two probes, and must not miss them.
case_the_default_report_leads_with_the_cause() {
  plant baton_mutex
  "$baton" trace --pid="$pid" --duration=700ms >text
  sed -n 4p text | has - '^  1\. .*"flusher" holds a lock in usleep, called by shop::FlushJournal$'
  local spawned ended traps
  read -r _ spawned _ ended _ < <(grep '^Fibers' text)
  traps=$(sed -n 's/^Tracing .* \([0-9]*\) traps of .*/\1/p' text)
  # Each connection has at most one request under way at either end.
  ((spawned > 64 && ended >= spawned - 64 && ended <= spawned + 64 && traps > 0))
}

run_cases
