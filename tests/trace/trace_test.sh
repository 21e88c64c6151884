#!/usr/bin/env bash
# Loads the real BPF programs, and checks what they find against known answers.
# shellcheck disable=SC2016  # jq has variables too.

# shellcheck source=tests/trace/cases.sh
source tests/trace/cases.sh
enter_own_mounts "$@"

# Traces the subject from start to end. The tracer must count what it counts.
trace_whole_run() {
  "$baton" trace --json "$@" >trace.json 2>err
  grep '^{' err >own.json
  holds trace.json '.counts as $traced | $own[0] | del(.preemptions, .report_ns) | to_entries
    | all($traced[.key] == .value)' --slurpfile own own.json
  # The process also counts each time that it finds a loose fiber computing.
  holds trace.json '.counts.preemptions <= $own[0].preemptions' --slurpfile own own.json
  holds trace.json '.version == 1 and .uses_baton and .dropped == 0'
  holds trace.json '.counts.handoffs == .histograms.handoff.count'
}

case_n_handoffs_count_as_n() {
  need_bpf
  # A retake would replace a handoff.
  BATON_TIME_SLICE=1s BATON_PINNING=on trace_whole_run --timeline=timeline.json -- "$subject" rally 1000
  holds trace.json '.counts | .handoffs >= 1000 and .handoffs_same_cpu > 0
    and .handoffs == .handoffs_same_cpu + .handoffs_interrupted + .handoffs_cross_cpu'
  holds trace.json '.histograms | .queue_wait.count >= 1000 and .on_cpu.count >= 1000
    and .handoff.total_ns == .handoff_wake.total_ns + .handoff_switch.total_ns + .handoff_return.total_ns
    and .handoff.total_ns < .handoff_probed.total_ns'
  holds trace.json '[.histograms[].buckets[]] | all(.below_ns - .from_ns <= ([.from_ns / 16, 1] | max))'
  holds trace.json '.overhead | .trap_ns > 0 and .total_ns > .probe_hits * .trap_ns'

  holds timeline.json '[.traceEvents[] | select(.ph == "X").name] | unique
    | contains(["ping", "po\"ng\u001b\ufffd", "top"])'
  holds timeline.json '[.traceEvents[] | select(.name == "handoff" and .ph == "f")] | length >= 1000'
  holds timeline.json '[.traceEvents[] | select(.ph == "X" and .pid == 1)] | . as $all
    | all(range(1; length); $all[. - 1].ts + $all[. - 1].dur < $all[.].ts)'
}

case_names_follow_a_fiber_and_stay_text() {
  need_bpf
  trace_whole_run --slow=1ms --folded=folded -- "$subject" rename
  holds trace.json '.slow | any(.name == "GET /;\u001b" and .ended and .blocked_ns >= 2e6)'
  "$baton" trace --slow=1ms -- "$subject" rename >text
  has text '^  #[0-9]+ "GET /;\\x1[bB]" took'
  ! grep -q $'\e' text folded
}

case_steals_are_counted_and_drawn() {
  need_bpf
  BATON_SLOTS=2 trace_whole_run --timeline=timeline.json -- env "$shared_subject" steal
  holds timeline.json '[.traceEvents[] | select(.name == "thread_name" and .pid == 1).args.name] | sort == ["slot 0", "slot 1"]'
  holds timeline.json '[.traceEvents[] | select(.name == "steal")] | group_by(.id)
    | length > 0 and all(map(.ph) == ["s", "f"] and .[0].tid != .[1].tid)'
}

expect_both_offenders() {
  trace_whole_run --timeline=timeline.json -- "$subject" offend 10
  # Small enough to be shown whole, should the case fail.
  jq -c '(.histograms.blocked | [.count, .total_ns]),
    ((.blocking_calls, .slotless_calls) | map([.name, .function, .count, .total_ns]))' trace.json >calls
  # Each of the sleeps is there, and in the histogram. One may be short: the
  # thread can lose its CPU after it has set its timer, or be interrupted.
  holds trace.json '[.blocking_calls[] | select(.stack | any(test("ReadSlowDisk")))] as $calls
    | ($calls | all(.name == "lookup")) and ($calls | map(.total_ns) | add) >= 1e6
    and ($calls | map(.count) | add) <= .histograms.blocked.count
    and ($calls | map(.total_ns) | add) <= .histograms.blocked.total_ns'
  holds trace.json '.long_runners[0] | .name == "report"
    and (.stack[:2] | map(sub("\\(.*"; ""))) == ["subject::Crunch", "subject::MakeReport"]'
  # All of the computing is blamed, whether or not it had a slot.
  holds trace.json '[.long_runners[] | select(.name == "report").total_ns] | add
    | . > $own[0].report_ns / 2' --slurpfile own own.json
}

case_finds_the_long_runner_and_the_blocking_call() {
  need_bpf
  expect_both_offenders
  holds trace.json '.counts | .retakes > .preemptions'
  holds trace.json '[.long_runners[] | select(.name == "report").count] | add >= 10'
  # Only a fiber that sleeps is said to block, whoever takes its slot.
  holds timeline.json '[.traceEvents[] | select(.ph == "X" and .args.then == "blocked; slot retaken")]
    | any(.name == "lookup") and (map(select(.name == "report")) | length)
      <= ([$trace[0].blocking_calls[] | select(.name == "report").count] | add // 0)' \
    --slurpfile trace trace.json
}

case_finds_them_when_fibers_are_stopped_by_signals() {
  need_bpf
  BATON_PREEMPTION=signal expect_both_offenders
  holds trace.json '.counts.preemptions > 0'
}

case_attaches_to_a_process_in_a_pid_namespace() {
  need_bpf
  start_in_namespace "$subject" rally 1000000000
  "$baton" trace --pid="$pid" --duration=200ms >text
  has text '^Handoffs  [1-9]'
  has text '^  return to user +[1-9]'
  has text ' - .* [0-9]+ #{40}$'
}

case_attaches_to_offenders_in_a_pid_namespace() {
  need_bpf
  start_in_namespace "$subject" offend 1000000
  "$baton" trace --pid="$pid" --duration=500ms >text
  has text '^Fibers .* [1-9][0-9]* slots retaken'
  # These fibers started before the tracer did.
  grep -A1 '^Long runners' text | has - '"report"$'
  grep -A1 '^Blocking calls' text | has - '"lookup"$'
}

case_works_from_inside_a_pid_namespace() {
  need_bpf
  unshare --pid --fork --mount-proc true || skip "cannot make a pid namespace"
  # A retake would replace a handoff.
  BATON_TIME_SLICE=1s unshare --pid --fork --mount-proc \
    "$baton" trace --json -- "$subject" rally 100 >trace.json 2>err
  holds trace.json '.counts.handoffs >= 100 and .histograms.handoff.count == .counts.handoffs'
}

case_a_process_without_baton_gets_the_kernels_figures() {
  need_bpf
  "$baton" trace --json -- sleep 0.2 >trace.json
  holds trace.json '(.uses_baton | not) and .counts.handoffs == 0 and .counts.voluntary_switches > 0
    and all(.histograms | .kernel_wake, .kernel_wake_to_run, .kernel_switch, .thread_on_cpu; .count > 0)'
}

pinned_handoffs() {
  bpftool --json map dump pinned pins/baton/maps/histograms |
    jq '[.[].formatted | select(.key.metric == "BATON_HANDOFF").value.count] | add'
}

case_pins_outlive_the_tracer_and_bpftool_reads_them() {
  need_bpf
  mount_pins || skip "bpftool or a BPF file system is missing"
  start "$subject" rally 1000000000
  "$baton" trace --pid="$pid" --duration=10ms --pin=pins/baton >text

  local before program
  before=$(pinned_handoffs)
  until (($(pinned_handoffs) > before)); do ((SECONDS < 100)) || fail "it stopped counting"; done
  bpftool --json map dump pinned pins/baton/maps/counts >counts.json
  holds counts.json '[.[0].formatted.values[].value.handoffs] | add > 0'
  program=$(bpftool --json prog show pinned pins/baton/progs/baton_handoff | jq .id)
  bpftool --json link show pinned pins/baton/links/baton_handoff_0 >link.json
  holds link.json ".prog_id == $program"

  refuses 1 'is not empty' "$baton" trace --pid="$pid" --pin=pins/baton
  refuses 1 'was not made by --pin' "$baton" trace --unpin=pins
  "$baton" trace --unpin=pins/baton
  [[ ! -e pins/baton ]]
  while bpftool prog show id "$program" &>out; do ((SECONDS < 100)) || fail "it is still loaded"; done
}

case_a_command_is_ended_at_the_duration_and_its_failure_is_reported() {
  need_bpf
  "$baton" trace --json --duration=50ms -- sleep 100 >trace.json
  [[ ! -d /proc/$(jq .pid trace.json) ]]
  refuses 1 'false exited with status 1' "$baton" trace -- false
  refuses 1 'cannot run ./nonesuch: No such file' "$baton" trace -- ./nonesuch
}

case_errors_name_their_cause() {
  refuses 2 'give one of' "$baton" trace
  refuses 2 'give one of' "$baton" trace --pid=$$ -- true
  refuses 2 'expected a duration' "$baton" trace --pid=$$ --slow=soon
  mkdir -p kept/{maps,progs,links}
  touch kept/maps/culprits
  refuses 1 'was not made by --pin' "$baton" trace --unpin=kept
  need_bpf
  refuses 1 'there is no process 99999999' "$baton" trace --pid=99999999
  refuses 1 'is not in a BPF file system' "$baton" trace --pid=$$ --pin=here
  refuses 1 'cannot write nowhere/folded: No such' "$baton" trace --folded=nowhere/folded -- true
  refuses 1 'cannot write /dev/full: No space' "$baton" trace --timeline=/dev/full -- true
}

case_says_which_rights_are_missing() {
  prepare_nobody
  refuses 1 'needs root, or CAP_BPF and CAP_PERFMON' "${as_nobody[@]}" "$public/baton" trace -- true
}

case_says_that_btf_is_missing() {
  need_bpf
  [[ -n $own_mounts ]] || skip "cannot make a mount namespace"
  refuses 1 'CONFIG_DEBUG_INFO_BTF' unshare --mount \
    sh -c 'mount -t tmpfs none /sys/kernel/btf && exec "$0" trace -- true' "$baton"
}

run_cases
