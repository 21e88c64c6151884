// Follows a fiber's *run*: from when it gets a slot until it ends, waits in
// baton or queues again. A retake or a BlockingRegion ends its *turn* on the
// slot, but the run goes on, loose. A sleep while it is loose begins a new one.

#ifndef BATON_BPF_RUNS_BPF_H_
#define BATON_BPF_RUNS_BPF_H_

#include "bpf/record.bpf.h"

#define LONG_RUN_NS 1000000
// The same for a run that loses its slot while it computes: the default slice.
// A shorter one was only kept off its CPU.
#define OVERRUN_NS 200000
// A run's stack is taken at the first chance after it has computed this long,
// and then at these intervals.
#define FIRST_STACK_NS 100000
#define NEXT_STACK_NS 2000000

static __always_inline bool in_run(const struct baton_thread* thread) {
  return thread->run_began_ns || thread->loose;
}

static __always_inline void begin_run(struct hit* hit,
                                      struct baton_thread* thread) {
  thread->run_on_cpu_ns = 0;
  thread->run_resumed = hit->now;
  thread->run_sampled_ns = 0;
  thread->run_blamed_ns = 0;
  thread->lost_slot_computing = false;
}

static __always_inline void go_loose(struct hit* hit,
                                     struct baton_thread* thread) {
  thread->loose = true;
  thread->slotless_since_ns = hit->now.ns;
}

// The probes tell of a fiber only when it next meets the scheduler. The map
// `started` is read from the process while they are on, so it holds for a
// thread that has fired none.
static __always_inline void adopt(struct hit* hit, __u32 tid,
                                  struct baton_thread* thread) {
  thread->settled = true;
  const struct baton_started* old = bpf_map_lookup_elem(&started, &tid);
  if (!old || (thread->fiber && thread->fiber != old->fiber)) return;
  thread->fiber = old->fiber;
  copy_name(thread->name, old->name);
  if (thread->probed || !old->running) return;
  if (!all_probes) thread->end_stamp = old->end_stamp;
  thread->ends_after_ns = old->seen_ns;
  begin_run(hit, thread);
  go_loose(hit, thread);
  STEP(hit, BATON_STEP_ADOPT, tid, name, step->fiber = old->fiber,
       copy_name(step->name, old->name));
}

static __always_inline struct baton_thread* thread_by_tid(struct hit* hit,
                                                          __u32 tid) {
  static struct baton_thread blank;
  struct baton_thread* thread = find_or_add(hit, &threads, &tid, &blank);
  if (thread && !thread->settled && knows_started) adopt(hit, tid, thread);
  return thread;
}

static __always_inline __u64 run_on_cpu(struct hit* hit,
                                        const struct baton_thread* thread) {
  return thread->run_on_cpu_ns +
         (thread->off_cpu_since_ns ? 0
                                   : net_ns(&thread->run_resumed, &hit->now));
}

// For the current thread.
static __always_inline void take_run_stack(struct hit* hit, __u32 tid,
                                           struct baton_thread* thread) {
  thread->run_sampled_ns = run_on_cpu(hit, thread) + 1;
  take_stack(hit, &thread->run_stack);
  STEP(hit, BATON_STEP_STACK, tid, stack, step->stack = thread->run_stack);
}

static __always_inline bool stack_is_due(struct hit* hit,
                                         const struct baton_thread* thread) {
  const __u64 last = thread->run_sampled_ns;
  return run_on_cpu(hit, thread) >=
         (last ? last + NEXT_STACK_NS : FIRST_STACK_NS);
}

// For the current thread, which is about to sleep or wait.
static __always_inline void take_call_stack(struct hit* hit, __u32 tid,
                                            struct baton_thread* thread,
                                            bool holds_slot) {
  struct baton_culprit* call = &thread->blocking_call;
  call->offence = holds_slot ? BATON_BLOCKING_CALL : BATON_SLOTLESS_CALL;
  copy_name(call->name, thread->name);
  take_stack(hit, &call->stack);
  STEP(hit, BATON_STEP_CALL, tid, stack, step->stack = call->stack);
}

static __always_inline void describe_run(struct baton_culprit* culprit,
                                         const struct baton_thread* thread) {
  *culprit = (struct baton_culprit){.offence = BATON_RAN_LONG};
  copy_name(culprit->name, thread->name);
  if (thread->run_sampled_ns) culprit->stack = thread->run_stack;
}

// Tallies what the run has added since the last call, so that one that never
// ends shows too.
static __always_inline void blame_if_long(struct hit* hit,
                                          struct baton_thread* thread,
                                          bool preempted) {
  const __u64 ns = run_on_cpu(hit, thread);
  if (!preempted &&
      ns < (thread->lost_slot_computing ? OVERRUN_NS : LONG_RUN_NS)) {
    return;
  }
  struct baton_culprit culprit;
  describe_run(&culprit, thread);
  const __u64 before = thread->run_blamed_ns;
  tally_part(hit, &culprits, &culprit, before ? 0 : 1, minus(ns, before), ns);
  thread->run_blamed_ns = ns;
}

static __always_inline void draw(struct hit* hit, __u32 tid,
                                 const struct baton_thread* thread, __u64 began,
                                 enum baton_event_kind kind, int detail) {
  if (!want_timeline) return;
  struct baton_event event = {.begin_ns = began,
                              .end_ns = hit->now.ns,
                              .fiber = thread->fiber,
                              .kind = kind,
                              .slot = thread->slot,
                              .detail = detail,
                              .tid = tid,
                              .handed = thread->handed,
                              .queued_ns = thread->run_queued_ns};
  copy_name(event.name, thread->name);
  emit(hit, &event);
}

// Draws what a loose fiber has been doing since it was last drawn.
static __always_inline void draw_loose(struct hit* hit, __u32 tid,
                                       struct baton_thread* thread,
                                       enum baton_event_kind kind, bool last) {
  if (!thread->loose) return;
  draw(hit, tid, thread, thread->slotless_since_ns, kind, last);
  thread->slotless_since_ns = hit->now.ns;
}

static __always_inline void end_turn(struct hit* hit, __u32 tid,
                                     struct baton_thread* thread,
                                     enum baton_event_kind how, int detail) {
  const __u64 began = thread->run_began_ns;
  if (!began) return;
  thread->run_began_ns = 0;
  sample(hit, BATON_ON_CPU, run_on_cpu(hit, thread));
  draw(hit, tid, thread, began, how, detail);
}

static __always_inline void end_run_of(struct hit* hit, __u32 tid,
                                       struct baton_thread* thread,
                                       enum baton_event_kind how, int detail) {
  if (in_run(thread)) blame_if_long(hit, thread, how == BATON_RUN_PREEMPTED);
  end_turn(hit, tid, thread, how, detail);
  draw_loose(hit, tid, thread, BATON_SLOTLESS_ON_CPU, true);
  thread->loose = false;
  thread->retaken_early = 0;
  thread->probed = true;
}

// For the thread that fired the probe.
static __always_inline void end_run(struct hit* hit, enum baton_event_kind how,
                                    int detail) {
  end_run_of(hit, hit->tid, hit->thread, how, detail);
}

// Stands in for the probe `end`. Call it before anything else is done with the
// record, from one of the process's threads.
static __always_inline void catch_up(struct hit* hit, __u32 tid,
                                     struct baton_thread* thread) {
  if (!thread->end_stamp || !in_run(thread)) return;
  __u64 ended_ns = 0;
  bpf_probe_read_user(&ended_ns, sizeof(ended_ns), (void*)thread->end_stamp);
  if (ended_ns <= thread->ends_after_ns) return;
  COUNT(hit, ends, 1);
  const __u64 now = hit->now.ns;
  hit->now.ns = ended_ns;
  hit->now.tracing_ns -= hit->trap_ns / 2;
  end_run_of(hit, tid, thread, BATON_RUN_ENDED, 0);
  hit->now.tracing_ns += hit->trap_ns / 2;
  hit->now.ns = now;
}

#endif  // BATON_BPF_RUNS_BPF_H_
