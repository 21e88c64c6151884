#!/usr/bin/env bash
# baton stats, baton dump, gdb and perf, each on a process whose state is known.
# shellcheck disable=SC2016  # jq has variables too.

# shellcheck source=tests/trace/cases.sh
source tests/trace/cases.sh

need_ptrace() {
  ((EUID == 0)) || ! grep -qs '[1-3]' /proc/sys/kernel/yama/ptrace_scope ||
    skip "kernel.yama.ptrace_scope keeps siblings from reading each other"
}

expect_hung_tree() {
  "$@" dump --pid="$pid" --json >dump.json
  holds dump.json '[.fibers[] | [.depth, .name[:7], .state, .reason]] == [
    [0, "top", "waiting", "join"], [1, "", "group", null],
    [2, "request", "waiting", "receive"], [2, "red\u001b[31", "waiting", "mutex"]]'
  holds dump.json '.fibers[3].holder == (.fibers[0] | {id, name, tid, readers: 0})'
  local tid
  for tid in $(jq '.fibers[].tid // empty' dump.json); do
    [[ -d /proc/$pid/task/$tid ]] || fail "$tid is no thread of $pid"
  done
}

case_stats_in_each_format() {
  need_ptrace
  start "$subject" hang
  "$baton" stats --pid="$pid" >text
  has text '^  waiting +3 '
  has text '^  p50 -  p90 -  p99 -  max '
  "$baton" stats --pid="$pid" --json >stats.json
  holds stats.json '[.version, .slots, .waiting, .running, .spawned, .finished] == [1, 1, 3, 0, 3, 0]'
  "$baton" stats --pid="$pid" --prometheus >metrics
  has metrics '^baton_fibers\{state="waiting"\} 3$'
  has metrics '^baton_spawned_total 3$'
  has metrics '^baton_queue_wait_seconds_bucket\{le="\+Inf"\} [0-9]+$'
  ! grep -Ev '^# (HELP|TYPE) baton_[a-z_]+ .+|^baton_[a-z_]+(\{[a-z]+="[^"]+"\})? [0-9.]+$' metrics
}

case_stats_repeat() {
  need_ptrace
  start "$subject" rally 1000000000
  "$baton" stats --pid="$pid" --json --interval=100ms --count=3 >stats.json
  holds stats.json 'length == 3 and .[2].handoffs > .[0].handoffs and (.[2].queue_wait.counts | add) > 0' --slurp
  "$baton" stats --pid="$pid" --interval=10ms --count=2 >table
  has table 'handoff/s'
  (($(wc -l <table) == 3))
}

case_stats_notice_an_exit() {
  need_ptrace
  start "$subject" hang
  "$baton" stats --pid="$pid" --json --interval=10ms 2>err | {
    read -r && kill "$pid" && cat
  } >out && fail "it succeeded"
  has err "there is no process $pid"
}

case_dump_of_a_stopped_process() {
  need_ptrace
  start "$subject" hang
  kill -STOP "$pid"
  sleep 0.1
  expect_hung_tree "$baton"
  holds dump.json 'all(.fibers[].for_ns // empty; . >= 1e8 and . < 120e9)'
  "$baton" dump --pid="$pid" >text
  has text '^ +[0-9]+  waiting: mutex +[0-9.]+m?s +#[0-9]+ "red\\x1[bB]\[31m\\x[fF]{2}": lock 0x[0-9a-f]+ is held by #[0-9]+ "top"$'
}

# dump_comes_to FILTER: the watchdog takes a moment to see what a fiber does.
dump_comes_to() {
  local limit=$((SECONDS + 30))
  until "$baton" dump --pid="$pid" --json | tee dump.json | jq --exit-status "$1" >/dev/null; do
    ((SECONDS < limit)) || fail "never true of the dump: $1"
  done
}

case_dump_tells_computing_from_blocked_from_held_back() {
  need_ptrace
  start "$subject" busy
  dump_comes_to '.unlisted == 0 and [.fibers[2:][] | [.name, .state, .detail, .priority]] == [
    ["sleeper", "retaken", "blocked", "normal"], ["cruncher", "retaken", "computing", "background"],
    ["third", "unstarted", "max_concurrency", "normal"]]'
  "$baton" dump --pid="$pid" >text
  has text 'unstarted: max_concurrency +#[0-9]+ "third"$'
  has text '"cruncher" \(background\)$'
}

case_dump_shows_idle_connections_as_idle() {
  need_ptrace
  start "$planted" idle
  dump_comes_to '.unlisted == 0 and [.fibers[] | [.name, .state, .connections, .idle_connections]]
    == [["shop", "group", 32, 32]]'
  "$baton" dump --pid="$pid" | has - '"shop": 32 of 32 connections idle$'
}

case_doctor_judges_anothers_process() {
  prepare_nobody
  start chrt --batch 0 "$subject" hang
  "${as_nobody[@]}" "$public/baton" doctor --pid="$pid" --json >doctor.json
  holds doctor.json '.version == 1 and (.checks | keys_unsorted
    == ["policy", "quota", "throttling", "neighbours", "pins"] and .policy.status == "limited"
    and (.pins.detail | test("^[01] of 1 slots are pinned")))'
  refuses 1 'there is no process 99999999' "$baton" doctor --pid=99999999
}

case_dump_of_a_stripped_and_deleted_program() {
  need_ptrace
  strip --strip-all -o stripped "$subject"
  start ./stripped hang
  rm stripped
  expect_hung_tree "$baton"
}

case_dump_with_baton_in_a_shared_library() {
  need_ptrace
  start "$shared_subject" hang
  expect_hung_tree "$baton"
}

case_dump_gives_the_callers_thread_ids() {
  start_in_namespace "$subject" hang
  expect_hung_tree "$baton"
}

case_a_user_reads_their_own_process() {
  prepare_nobody
  ! grep -qs '[1-3]' /proc/sys/kernel/yama/ptrace_scope || skip "kernel.yama.ptrace_scope is set"
  start "${as_nobody[@]}" "$public/subject" hang
  expect_hung_tree "${as_nobody[@]}" "$public/baton"
  [[ $(readlink /proc/"$pid"/fd/[3-9]* || true) != *socket:* ]]
}

case_a_user_cannot_read_anothers() {
  prepare_nobody
  start "$subject" hang
  refuses 1 "no right to read process $pid" "${as_nobody[@]}" "$public/baton" stats --pid="$pid"
  refuses 1 "no right to read process $pid" "${as_nobody[@]}" "$public/baton" dump --pid="$pid"
}

case_errors_name_their_cause() {
  need_ptrace
  refuses 1 "process $$ does not use baton" "$baton" stats --pid=$$
  refuses 1 'there is no process 99999999' "$baton" dump --pid=99999999
  refuses 2 '--pid is required' "$baton" dump
  refuses 2 'only one of' "$baton" stats --pid=$$ --json --prometheus
}

case_gdb_shows_a_fiber_as_a_thread_with_its_whole_stack() {
  need_ptrace
  command -v gdb >/dev/null || skip "gdb is not installed"
  start "$subject" hang
  local tid
  tid=$("$baton" dump --pid="$pid" --json | jq '.fibers[] | select(.name == "request").tid')
  gdb -nx -batch -iex 'set debuginfod enabled off' -p "$pid" -ex 'thread apply all bt' >all 2>err
  sed -n "/^Thread .*LWP $tid)/,/^\$/p" all | tr '\n' ' ' >stack
  has stack 'AwaitReply.*HandleRequest.*CarryFibers.*Thread::Run.*(clone|libc\.so)'
}

case_perf_shows_a_fibers_whole_stack() {
  command -v perf >/dev/null || skip "perf is not installed"
  local record=(perf record --quiet --no-buildid --no-bpf-event -e cpu-clock:u -g -o perf.data)
  "${record[@]}" true 2>err || skip "perf may not sample here"
  "${record[@]}" "$subject" offend 5 >out
  # A line for each sample.
  perf script -i perf.data -F ip,sym --no-inline | awk -v RS= '{ $1 = $1; print }' >stacks
  has stacks 'subject::Crunch.*CarryFibers.*Thread::Run'
}

run_cases
