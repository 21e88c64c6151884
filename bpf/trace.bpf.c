// The tracer's programs. Those named baton_PROBE attach to that probe of
// runtime/base/probes.h, and those named kernel_* to tracepoints.
//
// A handoff is stamped four times, in the record of the thread that it wakes:
//
//   handoff        handoff_sent        sched_switch        resume
//      |---- wake ------|----- switch ------|---- return -----|
//
// The woken thread may get the CPU before the wake call returns. The wake then
// ends at the switch, and the middle part is zero.
//
// A retake ends a fiber's turn on a slot, but the fiber runs on *loose*. What
// it then computes without a sleep still counts towards a long run.

#include "bpf/record.bpf.h"

// The kernel lends its tracing helpers only to programs that say this.
char kLicense[] SEC("license") = "Dual MIT/GPL";

#define LONG_RUN_NS 1000000
// The same for a run that loses its slot while it computes: the default slice.
// A shorter one was only kept off its CPU.
#define OVERRUN_NS 200000
// A run that is interrupted earlier is not worth a stack.
#define SUSPECT_RUN_NS 20000

static __always_inline void enqueue(struct hit* hit, __u64 fiber) {
  const __u64 now = hit->now.ns;
  if (bpf_map_update_elem(&queued_since_ns, &fiber, &now, BPF_ANY) != 0) {
    COUNT(hit, dropped, 1);
  }
}

static __always_inline void dequeue(struct hit* hit, __u64 fiber) {
  const __u64* since = bpf_map_lookup_elem(&queued_since_ns, &fiber);
  if (!since) return;
  sample(hit, BATON_QUEUE_WAIT, minus(hit->now.ns, *since));
  bpf_map_delete_elem(&queued_since_ns, &fiber);
}

static __always_inline void finish_handoff(struct hit* hit) {
  struct baton_thread* self = hit->thread;
  const struct baton_stamp* began = &self->handoff_began;
  // A thread that had not yet gone to sleep needs no switch.
  const struct baton_stamp switched =
      self->handoff_switched.ns ? self->handoff_switched : hit->now;
  const struct baton_stamp sent =
      self->handoff_sent.ns && self->handoff_sent.ns < switched.ns
          ? self->handoff_sent
          : switched;

  const __u64 waking = net_ns(began, &sent);
  const __u64 switching = net_ns(&sent, &switched);
  const __u64 returning = net_ns(&switched, &hit->now);
  sample(hit, BATON_HANDOFF, waking + switching + returning);
  sample(hit, BATON_HANDOFF_WAKE, waking);
  sample(hit, BATON_HANDOFF_SWITCH, switching);
  sample(hit, BATON_HANDOFF_RETURN, returning);
  sample(hit, BATON_HANDOFF_PROBED, minus(hit->now.ns, began->ns));

  if (began->cpu != hit->now.cpu) {
    COUNT(hit, handoffs_cross_cpu, 1);
  } else if (hit->now.switches - began->switches > 1) {
    COUNT(hit, handoffs_interrupted, 1);
  } else {
    COUNT(hit, handoffs_same_cpu, 1);
  }
  self->handoff_began.ns = 0;
}

static __always_inline void begin_run(struct hit* hit,
                                      struct baton_thread* thread) {
  thread->run_on_cpu_ns = 0;
  thread->run_resumed = hit->now;
  thread->run_stack.frames[0] = 0;
  thread->run_blamed_ns = 0;
  thread->lost_slot_computing = false;
}

static __always_inline __u64 run_on_cpu(struct hit* hit,
                                        const struct baton_thread* thread) {
  return thread->run_on_cpu_ns +
         (thread->off_cpu_since_ns ? 0
                                   : net_ns(&thread->run_resumed, &hit->now));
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
  struct baton_culprit culprit = {.offence = BATON_RAN_LONG};
  __builtin_memcpy(culprit.name, thread->name, sizeof(culprit.name));
  if (thread->run_stack.frames[0]) culprit.stack = thread->run_stack;
  const __u64 before = thread->run_blamed_ns;
  tally_part(hit, &culprits, &culprit, before ? 0 : 1, minus(ns, before), ns);
  thread->run_blamed_ns = ns;
}

static __always_inline void end_turn(struct hit* hit, __u32 tid,
                                     struct baton_thread* thread,
                                     enum baton_event_kind how, int detail) {
  const __u64 began = thread->run_began_ns;
  if (!began) return;
  thread->run_began_ns = 0;
  sample(hit, BATON_ON_CPU, run_on_cpu(hit, thread));

  struct baton_event event = {.begin_ns = began,
                              .end_ns = hit->now.ns,
                              .fiber = thread->fiber,
                              .kind = how,
                              .slot = thread->slot,
                              .detail = detail,
                              .tid = tid,
                              .handed = thread->handed};
  __builtin_memcpy(event.name, thread->name, sizeof(event.name));
  emit(hit, &event);
}

// For the thread that fired the probe.
static __always_inline void end_run(struct hit* hit, enum baton_event_kind how,
                                    int detail) {
  struct baton_thread* self = hit->thread;
  if (self->run_began_ns || self->loose) {
    blame_if_long(hit, self, how == BATON_RUN_PREEMPTED);
  }
  end_turn(hit, hit->tid, self, how, detail);
  self->loose = false;
  self->retaken_early = 0;
}

static __always_inline void set_fiber(struct baton_thread* thread,
                                      __u64 fiber) {
  if (thread->fiber == fiber) return;
  thread->fiber = fiber;
  __builtin_memset(thread->name, 0, sizeof(thread->name));
}

#define BEGIN_PROBE \
  DECLARE_HIT;      \
  if (!begin_probe(&hit)) return 0

SEC("usdt")
int BPF_USDT(baton_spawn, __u64 fiber) {
  BEGIN_PROBE;
  COUNT(&hit, spawns, 1);
  enqueue(&hit, fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_start, __u64 fiber, long slot, const char* name) {
  BEGIN_PROBE;
  COUNT(&hit, starts, 1);
  set_fiber(hit.thread, fiber);
  if (slot < 0) dequeue(&hit, fiber);  // Otherwise `resume` follows.
  if (name) bpf_probe_read_user_str(hit.thread->name, BATON_NAME_BYTES, name);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_resume, __u64 fiber, long slot) {
  BEGIN_PROBE;
  struct baton_thread* self = hit.thread;
  const bool has_slot = self->retaken_early != fiber;
  // A fiber that offers its slot gets it back at once if nobody wants it.
  end_run(&hit, BATON_RUN_RELEASED, 0);
  set_fiber(self, fiber);
  self->handed = self->handoff_began.ns != 0;
  if (self->handed) finish_handoff(&hit);
  dequeue(&hit, fiber);
  self->slot = slot;
  begin_run(&hit, self);
  self->loose = !has_slot;
  if (has_slot) self->run_began_ns = hit.now.ns;
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_end) {
  BEGIN_PROBE;
  COUNT(&hit, ends, 1);
  end_run(&hit, BATON_RUN_ENDED, 0);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_wait, __u64 fiber, long slot, long reason) {
  BEGIN_PROBE;
  COUNT(&hit, waits, 1);
  end_run(&hit, BATON_RUN_WAITED, reason);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_ready, __u64 fiber) {
  BEGIN_PROBE;
  // A loose fiber that queues itself.
  if (hit.thread->loose && hit.thread->fiber == fiber) {
    end_run(&hit, BATON_RUN_RELEASED, 0);
  }
  enqueue(&hit, fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_release, __u64 fiber) {
  BEGIN_PROBE;
  end_run(&hit, BATON_RUN_RELEASED, 0);
  enqueue(&hit, fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_preempt, __u64 fiber) {
  BEGIN_PROBE;
  COUNT(&hit, preemptions, 1);
  struct baton_thread* self = hit.thread;
  if (!self->run_stack.frames[0] && !self->run_blamed_ns) {
    take_stack(&hit, &self->run_stack);
  }
  end_run(&hit, BATON_RUN_PREEMPTED, 0);
  enqueue(&hit, fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_retake, __u64 fiber, long slot, long tid, long blocked) {
  BEGIN_PROBE;
  COUNT(&hit, retakes, 1);
  struct baton_thread* holder = thread_by_tid(&hit, tid);
  if (!holder) return 0;
  if (!holder->run_began_ns || holder->slot != slot) {
    holder->retaken_early = fiber;
    return 0;
  }
  // An idle worker does not know why the holder is off its CPU, and says that
  // it blocks. The kernel has told us.
  const enum baton_retake why = holder->blocked ? BATON_HOLDER_BLOCKED
                                : blocked       ? BATON_HOLDER_DISPLACED
                                                : BATON_HOLDER_OVERRAN;
  end_turn(&hit, tid, holder, BATON_RUN_RETAKEN, why);
  if (why == BATON_HOLDER_BLOCKED) {
    blame_if_long(&hit, holder, false);
    begin_run(&hit, holder);
  } else {
    holder->lost_slot_computing = true;
  }
  holder->loose = true;
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_handoff, long slot, long from, long to) {
  BEGIN_PROBE;
  COUNT(&hit, handoffs, 1);
  struct baton_thread* next = thread_by_tid(&hit, to);
  if (!next) return 0;
  hit.thread->handing_to = to;
  next->handoff_began = hit.now;
  next->handoff_sent.ns = 0;
  next->handoff_switched.ns = 0;
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_handoff_sent) {
  BEGIN_PROBE;
  const __u32 to = hit.thread->handing_to;
  struct baton_thread* next = bpf_map_lookup_elem(&threads, &to);
  if (next && !next->handoff_sent.ns) next->handoff_sent = hit.now;
  hit.thread->handing_to = 0;
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_steal, long slot, long victim, long count, __u64 fiber) {
  BEGIN_PROBE;
  COUNT(&hit, steals, count);
  struct baton_event event = {.begin_ns = hit.now.ns,
                              .end_ns = hit.now.ns,
                              .fiber = fiber,
                              .kind = BATON_STOLE,
                              .slot = slot,
                              .detail = victim,
                              .tid = hit.tid,
                              .stolen = count};
  emit(&hit, &event);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_spin, long slot, __u64 nanos) {
  BEGIN_PROBE;
  sample(&hit, BATON_SPIN, nanos);
  struct baton_event event = {.begin_ns = minus(hit.now.ns, nanos),
                              .end_ns = hit.now.ns,
                              .kind = BATON_SPUN,
                              .slot = slot,
                              .tid = hit.tid};
  emit(&hit, &event);
  return 0;
}

// Does what the others do outside the time that they measure of themselves.
// The loader times it to learn `trap_ns`.
SEC("usdt")
int BPF_USDT(calibrate, long first, long second) {
  return bpf_get_current_task_btf()->tgid == 0 && bpf_ktime_get_ns() == 0;
}

// Null for a thread that is of no interest.
static __always_inline struct baton_thread* traced_thread(
    struct hit* hit, struct task_struct* task) {
  if (!is_target(task) || (task->flags & PF_EXITING)) return NULL;
  return thread_by_tid(hit, local_tid(task));
}

static __always_inline void switch_out(struct hit* hit,
                                       struct baton_thread* thread,
                                       bool sleeps) {
  if (sleeps) {
    COUNT(hit, voluntary_switches, 1);
  } else {
    COUNT(hit, involuntary_switches, 1);
  }
  if (thread->on_cpu_since_ns) {
    sample(hit, BATON_THREAD_ON_CPU,
           minus(hit->now.ns, thread->on_cpu_since_ns));
  }
  thread->on_cpu_since_ns = 0;
  thread->off_cpu_since_ns = hit->now.ns;
  thread->waking.ns = 0;
  thread->woken_switch.ns = 0;
  if (!thread->run_began_ns && !thread->loose) return;

  // A run keeps the first stack that is taken once it has overrun. The last
  // would often be of the baton call that ends it.
  const bool settled =
      thread->run_blamed_ns ||
      (thread->run_stack.frames[0] && thread->run_on_cpu_ns >= OVERRUN_NS);
  thread->run_on_cpu_ns += net_ns(&thread->run_resumed, &hit->now);
  if (!sleeps && !settled && thread->run_on_cpu_ns > SUSPECT_RUN_NS) {
    // This may be the watchdog's visit. The stack is still the fiber's own,
    // with no signal handler on top.
    take_stack(hit, &thread->run_stack);
  }
  if (thread->loose) {
    blame_if_long(hit, thread, false);
    if (sleeps) begin_run(hit, thread);
  } else if (sleeps) {
    // Counted now and timed later, so that a call that never returns shows.
    struct baton_culprit* call = &thread->blocking_call;
    call->offence = BATON_BLOCKING_CALL;
    __builtin_memcpy(call->name, thread->name, sizeof(call->name));
    take_stack(hit, &call->stack);
    tally(hit, &culprits, call, 1, 0);
    thread->blocked = true;
  }
}

static __always_inline void switch_in(struct hit* hit,
                                      struct baton_thread* thread) {
  if (thread->blocked) {
    const __u64 away = minus(hit->now.ns, thread->off_cpu_since_ns);
    sample(hit, BATON_BLOCKED, away);
    tally(hit, &culprits, &thread->blocking_call, 0, away);
    thread->blocked = false;
  }
  thread->off_cpu_since_ns = 0;
  thread->on_cpu_since_ns = hit->now.ns;
  thread->run_resumed = hit->now;

  if (thread->waking.ns) {
    sample(hit, BATON_KERNEL_WAKE_TO_RUN, net_ns(&thread->waking, &hit->now));
    if (thread->waking.cpu == hit->now.cpu) {
      COUNT(hit, wakeups_same_cpu, 1);
    } else {
      COUNT(hit, wakeups_cross_cpu, 1);
    }
    thread->waking.ns = 0;
    thread->woken_switch = hit->now;
  }
  if (!thread->handoff_switched.ns) thread->handoff_switched = hit->now;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(kernel_switch, bool preempted, struct task_struct* previous,
             struct task_struct* next) {
  DECLARE_HIT;
  if (!recording || !begin_hit(&hit, 0)) return 0;
  COUNT(&hit, machine_switches, 1);
  struct baton_thread* thread = traced_thread(&hit, previous);
  if (thread) switch_out(&hit, thread, !preempted && previous->__state != 0);
  thread = traced_thread(&hit, next);
  if (thread) switch_in(&hit, thread);
  return 0;
}

// Declares `hit`, and the record `thread` of `task`.
#define BEGIN_TRACEPOINT(task)                                         \
  DECLARE_HIT;                                                         \
  if (!recording || !is_target(task) || !begin_hit(&hit, 0)) return 0; \
  struct baton_thread* thread = traced_thread(&hit, task);             \
  if (!thread) return 0

SEC("tp_btf/sched_waking")
int BPF_PROG(kernel_waking, struct task_struct* task) {
  BEGIN_TRACEPOINT(task);
  thread->waking = hit.now;
  return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(kernel_wakeup, struct task_struct* task) {
  BEGIN_TRACEPOINT(task);
  if (thread->waking.ns) {
    sample(&hit, BATON_KERNEL_WAKE, net_ns(&thread->waking, &hit.now));
  }
  return 0;
}

// Stands in for the `resume` probe in a process that has none.
SEC("tp_btf/sys_exit")
int BPF_PROG(kernel_return) {
  struct task_struct* task = bpf_get_current_task_btf();
  BEGIN_TRACEPOINT(task);
  if (thread->woken_switch.ns) {
    sample(&hit, BATON_KERNEL_SWITCH, net_ns(&thread->woken_switch, &hit.now));
    thread->woken_switch.ns = 0;
  }
  return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(kernel_exit, struct task_struct* task) {
  if (!recording || !is_target(task)) return 0;
  const __u32 tid = local_tid(task);
  bpf_map_delete_elem(&threads, &tid);
  // Pinned programs outlive the process, and its pid will be used again.
  if (task->signal->live.counter == 0) recording = false;
  return 0;
}
