// The programs on the kernel's tracepoints.

#ifndef BATON_BPF_SWITCHES_BPF_H_
#define BATON_BPF_SWITCHES_BPF_H_

#include "bpf/delays.bpf.h"
#include "bpf/runs.bpf.h"

// Null for a thread that is of no interest.
static __always_inline struct baton_thread* traced_thread(
    struct hit* hit, struct task_struct* task, __u32* tid) {
  if (!is_target(task) || (task->flags & PF_EXITING)) return NULL;
  *tid = local_tid(task);
  return thread_by_tid(hit, *tid);
}

// Whether it runs the program's own code, so that its stack is of interest. The
// threads that are not baton's are followed only for `steps`.
static __always_inline bool followed(const struct baton_thread* thread,
                                     struct task_struct* task) {
  if (in_run(thread)) return true;
  if (!want_steps || thread->fiber) return false;
  static const char kPrefix[] = "baton-";
  for (__u32 i = 0; i < sizeof(kPrefix) - 1; ++i) {
    if (task->comm[i] != kPrefix[i]) return true;
  }
  return false;
}

static __always_inline void fall_asleep(struct hit* hit, __u32 tid,
                                        struct baton_thread* thread) {
  // Read once, since a retake on another CPU may end the run meanwhile.
  const bool holds_slot = thread->run_began_ns != 0;
  const bool counts = holds_slot || thread->loose;
  take_call_stack(hit, tid, thread, holds_slot);
  const __u64 lock = thread->lock ? 0 : awaited_futex_lock();
  if (lock) await_lock(hit, tid, thread, lock, true);
  // Counted now and timed later, so that a call that never returns shows.
  if (counts) tally(hit, &culprits, &thread->blocking_call, 1, 0);
  thread->blocked = holds_slot;
  thread->asleep = counts;
  if (!holds_slot) begin_run(hit, thread);
}

static __always_inline void switch_out(struct hit* hit, __u32 tid,
                                       struct baton_thread* thread,
                                       struct task_struct* task,
                                       struct cpu_state* cpu, bool sleeps) {
  if (sleeps) {
    COUNT(hit, voluntary_switches, 1);
  } else {
    COUNT(hit, involuntary_switches, 1);
  }
  if (thread->on_cpu_since_ns) {
    sample(hit, BATON_THREAD_ON_CPU,
           minus(hit->now.ns, thread->on_cpu_since_ns));
  }
  catch_up(hit, tid, thread);
  const bool follows = followed(thread, task);
  if (follows) {
    // This may be the watchdog's visit. The stack is still the fiber's own,
    // with no signal handler on top.
    if (!sleeps && stack_is_due(hit, thread)) take_run_stack(hit, tid, thread);
    thread->run_on_cpu_ns = run_on_cpu(hit, thread);
  }
  thread->on_cpu_since_ns = 0;
  thread->off_cpu_since_ns = hit->now.ns;
  thread->waking.ns = 0;
  if (!trap_ns) thread->woken_switch.ns = 0;
  suspect_task(hit, cpu, task, thread);
  if (is_throttled(task)) note_throttling(hit, hit->now.cpu, true);
  if (thread->loose) blame_if_long(hit, thread, false);
  draw_loose(hit, tid, thread, BATON_SLOTLESS_ON_CPU, false);
  if (follows && sleeps) fall_asleep(hit, tid, thread);
  STEP(hit, sleeps ? BATON_STEP_SLEEP : BATON_STEP_PREEMPTED, tid, slot,
       (void)0);
}

static __always_inline void switch_in(struct hit* hit, __u32 tid,
                                      struct baton_thread* thread,
                                      const struct task_struct* task) {
  if (thread->asleep) {
    const __u64 away = minus(hit->now.ns, thread->off_cpu_since_ns);
    if (thread->blocked) sample(hit, BATON_BLOCKED, away);
    tally(hit, &culprits, &thread->blocking_call, 0, away);
    thread->asleep = thread->blocked = false;
  }
  if (in_run(thread)) {
    blame_cpu(hit,
              thread->waking.ns ? thread->waking.ns : thread->off_cpu_since_ns,
              least_to_blame(thread, task));
    draw_loose(hit, tid, thread, BATON_SLOTLESS_RUNNABLE, false);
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
    if (!trap_ns) thread->woken_switch = hit->now;  // It has no probes.
  }
  if (thread->handoff_began.ns && !thread->handoff_switched.ns) {
    thread->handoff_switched = hit->now;
  }
}

SEC("tp_btf/sched_switch")
int BPF_PROG(kernel_switch, bool preempted, struct task_struct* previous,
             struct task_struct* next) {
  DECLARE_HIT;
  if (!recording || !begin_hit(&hit, 0)) return 0;
  COUNT(&hit, machine_switches, 1);
  struct cpu_state* cpu = cpu_state(hit.now.cpu);
  if (!cpu) return 0;
  __u32 tid = 0;
  struct baton_thread* thread = traced_thread(&hit, previous, &tid);
  if (thread) {
    switch_out(&hit, tid, thread, previous, cpu,
               !preempted && previous->__state != 0);
  } else {
    suspect_task(&hit, cpu, previous, NULL);
  }

  thread = traced_thread(&hit, next, &tid);
  if (!thread) {
    STEP(&hit, BATON_STEP_ON_CPU, 0, name,
         step->value = is_target(next) ? 0 : next->tgid,
         read_command(step->name, next->group_leader));
    return 0;
  }
  if (cpu->throttled) note_throttling(&hit, hit.now.cpu, is_throttled(next));
  switch_in(&hit, tid, thread, next);
  STEP(&hit, BATON_STEP_ON_CPU, tid, name, read_command(step->name, next));
  return 0;
}

// Declares `hit`, and the `tid` and record `thread` of `task`.
#define BEGIN_TRACEPOINT(task)                                         \
  DECLARE_HIT;                                                         \
  if (!recording || !is_target(task) || !begin_hit(&hit, 0)) return 0; \
  __u32 tid = 0;                                                       \
  struct baton_thread* thread = traced_thread(&hit, task, &tid);       \
  if (!thread) return 0

// Runs as the waker.
SEC("tp_btf/sched_waking")
int BPF_PROG(kernel_waking, struct task_struct* task) {
  BEGIN_TRACEPOINT(task);
  thread->waking = hit.now;
  thread->woken_ns = hit.now.ns;
  draw_loose(&hit, tid, thread, BATON_SLOTLESS_ASLEEP, false);
  __u32 waker_tid = 0;
  if (!thread->lock) {
    if (thread->off_cpu_since_ns &&
        hit.now.ns > thread->off_cpu_since_ns + FIRST_STACK_NS) {
      thread->slept_until_ns = hit.now.ns;
    }
  } else if (in_run(thread) ||
             !thread->fiber) {  // For the others, see `ready`.
    const struct baton_thread* waker =
        traced_thread(&hit, bpf_get_current_task_btf(), &waker_tid);
    if (waker) blame_lock(&hit, waker, thread);
  }
  STEP(&hit, BATON_STEP_WAKE, tid, slot, step->value = waker_tid);
  if (thread->lock && thread->lock_is_futex) {
    thread->lock = 0;
    STEP(&hit, BATON_STEP_LOCK, tid, slot, (void)0);
  }
  return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(kernel_wakeup, struct task_struct* task) {
  BEGIN_TRACEPOINT(task);
  if (thread->waking.ns) {
    sample(&hit, BATON_KERNEL_WAKE, net_ns(&thread->waking, &hit.now));
  }
  if (is_throttled(task)) note_throttling(&hit, task->wake_cpu, true);
  return 0;
}

// The kernel's tick, among other timers, finds a long runner that nothing else
// interrupts. A timer of our own would change whom the kernel runs.
SEC("tp_btf/hrtimer_expire_entry")
int BPF_PROG(kernel_timer) {
  struct task_struct* task = bpf_get_current_task_btf();
  BEGIN_TRACEPOINT(task);
  catch_up(&hit, tid, thread);
  // It may have been on its CPU since before the trace.
  if (!thread->run_resumed.ns) thread->run_resumed = hit.now;
  if (!followed(thread, task) || !stack_is_due(&hit, thread)) return 0;
  take_run_stack(&hit, tid, thread);
  if (thread->loose) blame_if_long(&hit, thread, false);
  draw_loose(&hit, tid, thread, BATON_SLOTLESS_ON_CPU, false);
  return 0;
}

// Stands in for the `run` probe in a process that has none.
SEC("tp_btf/sys_exit")
int BPF_PROG(kernel_return) {
  struct task_struct* task = bpf_get_current_task_btf();
  BEGIN_TRACEPOINT(task);
  hit.interruptible = true;
  if (thread->woken_switch.ns) {
    sample(&hit, BATON_KERNEL_SWITCH, net_ns(&thread->woken_switch, &hit.now));
    thread->woken_switch.ns = 0;
  }
  return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(kernel_exit, struct task_struct* task) {
  DECLARE_HIT;
  if (!recording || !is_target(task) || !begin_hit(&hit, 0)) return 0;
  const __u32 tid = local_tid(task);
  bpf_map_delete_elem(&threads, &tid);
  bpf_map_delete_elem(&started, &tid);
  STEP(&hit, BATON_STEP_EXIT, tid, slot, (void)0);
  // Pinned programs outlive the process, and its pid will be used again.
  if (task->signal->live.counter == 0) recording = false;
  return 0;
}

#endif  // BATON_BPF_SWITCHES_BPF_H_
