// The tracer's programs. Those named baton_PROBE attach to that probe of
// runtime/base/probes.h, and those named kernel_* (switches.bpf.h) to
// tracepoints. A probe's trap costs more than its program, so a short fiber
// needs to meet only one, `run`.
//
// A handoff is stamped four times, in the record of the thread that it wakes:
//
//   handoff        handoff_sent        sched_switch        resume
//      |---- wake ------|----- switch ------|---- return -----|
//
// The woken thread may get the CPU before the wake call returns. The wake then
// ends at the switch, and the middle part is zero.

#include "bpf/delays.bpf.h"
#include "bpf/runs.bpf.h"
#include "bpf/switches.bpf.h"
#include "runtime/base/run_record.h"

// The kernel lends its tracing helpers only to programs that say this.
char kLicense[] SEC("license") = "Dual MIT/GPL";

static __always_inline void enqueue(struct hit* hit, __u64 fiber) {
  const __u64 now = hit->now.ns;
  if (bpf_map_update_elem(&queued_since_ns, &fiber, &now, BPF_ANY) != 0) {
    COUNT(hit, dropped, 1);
  }
}

// Returns when the fiber was queued, or zero.
static __always_inline __u64 dequeue(__u64 fiber) {
  const __u64* entry = bpf_map_lookup_elem(&queued_since_ns, &fiber);
  if (!entry) return 0;
  const __u64 since = *entry;
  bpf_map_delete_elem(&queued_since_ns, &fiber);
  return since;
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

static __always_inline bool begin_probe(struct hit* hit) {
  struct task_struct* task = bpf_get_current_task_btf();
  hit->interruptible = true;
  if (!recording || !is_target(task) || !begin_hit(hit, trap_ns)) return false;
  COUNT(hit, probe_hits, 1);
  hit->tid = local_tid(task);
  hit->thread = thread_by_tid(hit, hit->tid);
  if (hit->thread) catch_up(hit, hit->tid, hit->thread);
  return hit->thread;
}

#define BEGIN_PROBE \
  DECLARE_HIT;      \
  if (!begin_probe(&hit)) return 0

// The caller's thread goes on to the code of its fiber, which was queued at
// `since` if that is known.
static __always_inline void take_slot(struct hit* hit, int slot, bool has_slot,
                                      __u64 since, long priority) {
  struct baton_thread* self = hit->thread;
  self->handed = self->handoff_began.ns != 0;
  if (self->handed) finish_handoff(hit);
  self->run_queued_ns = since ? minus(hit->now.ns, since) : 0;
  if (since) {
    sample(hit, BATON_QUEUE_WAIT, self->run_queued_ns);
    // A thread that was woken to poll may have waited before it found the work.
    const __u64 woken = self->woken_ns;
    blame_cpu(hit, woken && woken < since ? woken : since, SHORT_WORK);
  }
  self->woken_ns = 0;
  self->slot = slot;
  begin_run(hit, self);
  if (has_slot) {
    self->run_began_ns = hit->now.ns;
  } else {
    go_loose(hit, self);
  }
  STEP(hit, BATON_STEP_RUN, hit->tid, name, step->fiber = self->fiber,
       step->slot = slot, step->value = priority,
       copy_name(step->name, self->name));
  if (!has_slot) STEP(hit, BATON_STEP_LOSE_SLOT, hit->tid, slot, (void)0);
}

static __always_inline void requeue(struct hit* hit, __u64 fiber) {
  enqueue(hit, fiber);
  STEP(hit, BATON_STEP_REQUEUE, hit->tid, slot, step->fiber = fiber);
}

SEC("usdt")
int BPF_USDT(baton_spawn, __u64 fiber) {
  BEGIN_PROBE;
  COUNT(&hit, spawns, 1);
  enqueue(&hit, fiber);
  STEP(&hit, BATON_STEP_SPAWN, hit.tid, slot, step->fiber = fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_hold, __u64 fiber, const char* group, __u64 limit) {
  BEGIN_PROBE;
  if (!any_member_held) any_member_held = true;
  struct held_member held = {.since_ns = hit.now.ns};
  read_name(held.group, group);
  if (bpf_map_update_elem(&held_members, &fiber, &held, BPF_ANY) != 0) {
    COUNT(&hit, dropped, 1);
  }
  STEP(&hit, BATON_STEP_HOLD, hit.tid, name, step->fiber = fiber,
       step->value = limit, copy_name(step->name, held.group));
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_admit, __u64 fiber) {
  BEGIN_PROBE;
  blame_limit(&hit, fiber);
  enqueue(&hit, fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_run, const void* address) {
  BEGIN_PROBE;
  struct baton_run_record run;
  if (bpf_probe_read_user(&run, sizeof(run), address) != 0) return 0;
  struct baton_thread* self = hit.thread;
  const bool first = run.flags & BATON_RUN_FIRST;
  const bool has_slot =
      !(run.flags & BATON_RUN_NO_SLOT) && self->retaken_early != run.fiber;
  // A fiber that offers its slot gets it back at once if nobody wants it.
  end_run(&hit, BATON_RUN_RELEASED, 0);
  self->fiber = run.fiber;
  copy_name(self->name, run.name);
  if (!all_probes) self->end_stamp = run.end_stamp;
  self->ends_after_ns = hit.now.ns;
  __u64 since =
      !first || all_probes || any_member_held ? dequeue(run.fiber) : 0;
  if (first) {
    COUNT(&hit, starts, 1);
    if (!since) since = run.spawned_ns;
  }
  take_slot(&hit, run.slot, has_slot, since, run.priority);
  return 0;
}

// These two stand in for `run` in baton 0.1.

SEC("usdt")
int BPF_USDT(baton_start, __u64 fiber, long slot, const char* name) {
  BEGIN_PROBE;
  COUNT(&hit, starts, 1);
  hit.thread->fiber = fiber;
  read_name(hit.thread->name, name);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_resume, __u64 fiber, long slot) {
  BEGIN_PROBE;
  struct baton_thread* self = hit.thread;
  const bool has_slot = self->retaken_early != fiber;
  end_run(&hit, BATON_RUN_RELEASED, 0);
  if (self->fiber != fiber) read_name(self->name, NULL);
  self->fiber = fiber;
  take_slot(&hit, slot, has_slot, dequeue(fiber), 0);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_name, __u64 fiber, const char* name) {
  BEGIN_PROBE;
  hit.thread->fiber = fiber;
  hit.thread->settled = true;
  read_name(hit.thread->name, name);
  STEP(&hit, BATON_STEP_RENAME, hit.tid, name,
       copy_name(step->name, hit.thread->name));
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_end) {
  BEGIN_PROBE;
  COUNT(&hit, ends, 1);
  end_run(&hit, BATON_RUN_ENDED, 0);
  STEP(&hit, BATON_STEP_END, hit.tid, slot, (void)0);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_wait, __u64 fiber, long slot, long reason) {
  BEGIN_PROBE;
  struct baton_thread* self = hit.thread;
  COUNT(&hit, waits, 1);
  // It may hold a lock meanwhile.
  if (want_steps || (any_lock_waited && !self->lock)) {
    take_call_stack(&hit, hit.tid, self, self->run_began_ns != 0);
  }
  end_run(&hit, BATON_RUN_WAITED, reason);
  STEP(&hit, BATON_STEP_WAIT, hit.tid, slot, step->fiber = fiber,
       step->value = reason);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_lock_wait, __u64 lock) {
  BEGIN_PROBE;
  const __u64 fiber = hit.thread->fiber;
  const __u32 tid = hit.tid;
  if (fiber) bpf_map_update_elem(&lock_waiters, &fiber, &tid, BPF_ANY);
  await_lock(&hit, tid, hit.thread, lock, false);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_lock_woken) {
  BEGIN_PROBE;
  const __u64 fiber = hit.thread->fiber;
  bpf_map_delete_elem(&lock_waiters, &fiber);
  hit.thread->lock = 0;
  STEP(&hit, BATON_STEP_LOCK, hit.tid, slot, (void)0);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_ready, __u64 fiber) {
  BEGIN_PROBE;
  // A loose fiber that queues itself.
  if (hit.thread->loose && hit.thread->fiber == fiber) {
    end_run(&hit, BATON_RUN_RELEASED, 0);
    requeue(&hit, fiber);
    return 0;
  }
  enqueue(&hit, fiber);
  STEP(&hit, BATON_STEP_READY, hit.tid, slot, step->fiber = fiber);
  if (!any_lock_waited) return 0;
  const __u32* tid = bpf_map_lookup_elem(&lock_waiters, &fiber);
  struct baton_thread* waiter = tid ? bpf_map_lookup_elem(&threads, tid) : NULL;
  if (waiter) blame_lock(&hit, hit.thread, waiter);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_release, __u64 fiber, long slot, long blocking) {
  BEGIN_PROBE;
  end_run(&hit, BATON_RUN_RELEASED, 0);
  if (!blocking) {
    requeue(&hit, fiber);
    return 0;
  }
  begin_run(&hit, hit.thread);
  go_loose(&hit, hit.thread);
  STEP(&hit, BATON_STEP_LOSE_SLOT, hit.tid, slot, (void)0);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_preempt, __u64 fiber) {
  BEGIN_PROBE;
  COUNT(&hit, preemptions, 1);
  if (!hit.thread->run_sampled_ns) take_run_stack(&hit, hit.tid, hit.thread);
  end_run(&hit, BATON_RUN_PREEMPTED, 0);
  requeue(&hit, fiber);
  return 0;
}

SEC("usdt")
int BPF_USDT(baton_retake, __u64 fiber, long slot, long tid, long blocked) {
  BEGIN_PROBE;
  COUNT(&hit, retakes, 1);
  struct baton_thread* holder = thread_by_tid(&hit, tid);
  if (!holder) return 0;
  catch_up(&hit, tid, holder);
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
    suspect_call(&hit, holder);
  } else {
    holder->lost_slot_computing = true;
  }
  go_loose(&hit, holder);
  STEP(&hit, BATON_STEP_LOSE_SLOT, tid, slot, (void)0);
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
