// Keeps the map `delays`: who made fibers wait. It is an estimate that needs no
// reader, since it gives the whole of each long wait to one suspect. For a CPU
// or a slot, that is the last to keep that CPU for long. For a lock, it is the
// last to do something slow and then wake a waiter. (`--slow` divides each wait
// exactly, from the ring buffer `steps`.)

#ifndef BATON_BPF_DELAYS_BPF_H_
#define BATON_BPF_DELAYS_BPF_H_

#include <linux/futex.h>

#include "bpf/runs.bpf.h"

#define LONG_WAIT_NS 200000
#define MOST_CPUS 1024

// A fiber is meant to give way to the suspects below some rank.
enum SuspectRank { SHORT_WORK, LONG_RUNNER, OUTSIDER };

struct cpu_state {
  __u64 switched_ns;
  __u64 suspect_until_ns;
  __u32 throttled;
  __u32 suspect_rank;
  struct baton_culprit suspect;
  char apart[64];  // From the next CPU's.
};

struct held_member {
  __u64 since_ns;
  char group[BATON_NAME_BYTES];
};

MAP(cpus, BPF_MAP_TYPE_ARRAY, MOST_CPUS, __u32, struct cpu_state);
MAP(lock_suspects, BPF_MAP_TYPE_LRU_HASH, 1024, __u64, struct baton_culprit);
MAP(lock_waiters, BPF_MAP_TYPE_HASH, 32768, __u64, __u32);  // Fiber to tid.
MAP(held_members, BPF_MAP_TYPE_HASH, 131072, __u64, struct held_member);

static bool any_lock_waited;
static bool any_member_held;

static __always_inline struct cpu_state* cpu_state(__u32 cpu) {
  return bpf_map_lookup_elem(&cpus, &cpu);
}

// `task` has had this CPU since the last switch. `thread` is its record, if it
// is the traced process's.
static __always_inline void suspect_task(struct hit* hit, struct cpu_state* cpu,
                                         struct task_struct* task,
                                         const struct baton_thread* thread) {
  const __u64 since = cpu->switched_ns;
  cpu->switched_ns = hit->now.ns;
  if (!since || hit->now.ns - since < FIRST_STACK_NS || task->pid == 0 ||
      cpu->throttled) {
    return;
  }
  if (!thread) {
    if (is_target(task)) return;
    cpu->suspect = (struct baton_culprit){.offence = BATON_OTHER_PROCESS};
    read_command(cpu->suspect.name, task->group_leader);
    cpu->suspect_rank = OUTSIDER;
  } else if (thread->run_sampled_ns) {
    describe_run(&cpu->suspect, thread);
    cpu->suspect_rank =
        thread->run_on_cpu_ns >= LONG_RUN_NS ? LONG_RUNNER : SHORT_WORK;
  } else {
    return;
  }
  cpu->suspect_until_ns = hit->now.ns;
}

// For a holder that slept until its slot was retaken.
static __always_inline void suspect_call(struct hit* hit,
                                         const struct baton_thread* holder) {
  struct cpu_state* cpu = cpu_state(hit->now.cpu);
  if (!cpu || cpu->throttled ||
      minus(hit->now.ns, holder->off_cpu_since_ns) < FIRST_STACK_NS) {
    return;
  }
  cpu->suspect = holder->blocking_call;
  cpu->suspect_rank = SHORT_WORK;
  cpu->suspect_until_ns = hit->now.ns;
}

// Whether the quota keeps `task` off the CPU where it is queued.
static __always_inline bool is_throttled(struct task_struct* task) {
  return bpf_core_field_exists(task->se.cfs_rq->throttle_count) &&
         task->se.cfs_rq->throttle_count != 0;
}

static __always_inline void note_throttling(struct hit* hit, __u32 cpu_number,
                                            bool throttled) {
  struct cpu_state* cpu = cpu_state(cpu_number);
  if (!cpu || cpu->throttled == throttled) return;
  cpu->throttled = throttled;
  cpu->suspect = (struct baton_culprit){.offence = BATON_QUOTA};
  cpu->suspect_rank = OUTSIDER;
  cpu->suspect_until_ns = hit->now.ns;
  STEP(hit, BATON_STEP_THROTTLE, 0, slot, step->cpu = cpu_number,
       step->value = throttled);
}

// The lowest rank that is to blame for keeping a run off its CPU. A background
// fiber is known by its nice value.
static __always_inline enum SuspectRank least_to_blame(
    const struct baton_thread* thread, const struct task_struct* task) {
  if (thread->run_on_cpu_ns < OVERRUN_NS) return SHORT_WORK;
  return task->static_prio == NICE_19_PRIO ? OUTSIDER : LONG_RUNNER;
}

// A fiber has waited for this CPU since `since`.
static __always_inline void blame_cpu(struct hit* hit, __u64 since,
                                      enum SuspectRank least) {
  const __u64 waited = minus(hit->now.ns, since);
  if (!since || waited < LONG_WAIT_NS) return;
  const struct cpu_state* cpu = cpu_state(hit->now.cpu);
  if (!cpu || cpu->suspect_until_ns < since + waited / 2 ||
      cpu->suspect_rank < least) {
    return;
  }
  tally(hit, &delays, &cpu->suspect, 1, waited);
}

// The address of the pthread mutex for which the current thread is going to
// sleep, or zero. glibc and musl mark the word that they wait on.
static __always_inline __u64 awaited_futex_lock(void) {
  const struct pt_regs* user = user_registers();
#ifdef __TARGET_ARCH_x86
  if (read_register(&user->orig_rax) != 202) return 0;
#else
  if (read_register(&((struct user_pt_regs*)user)->regs[8]) != 98) return 0;
#endif
  const int call = read_register(&PT_REGS_PARM2(user)) & FUTEX_CMD_MASK;
  const __u32 word = read_register(&PT_REGS_PARM3(user));
  const bool locks =
      call == FUTEX_LOCK_PI ||
      (call == FUTEX_WAIT && (word == 2 || word & FUTEX_WAITERS));
  return locks ? read_register(&PT_REGS_PARM1(user)) : 0;
}

static __always_inline void await_lock(struct hit* hit, __u32 tid,
                                       struct baton_thread* thread, __u64 lock,
                                       bool is_futex) {
  if (!any_lock_waited) any_lock_waited = true;
  thread->lock = lock;
  thread->lock_since_ns = hit->now.ns;
  thread->lock_is_futex = is_futex;
  STEP(hit, BATON_STEP_LOCK, tid, slot, step->value = lock);
}

// The current thread, `holder`, wakes one that sleeps for a lock.
static __always_inline void blame_lock(struct hit* hit,
                                       const struct baton_thread* holder,
                                       struct baton_thread* waiter) {
  const __u64 lock = waiter->lock;
  const __u64 since = waiter->lock_since_ns;
  waiter->lock_since_ns = 0;
  if (!since || minus(hit->now.ns, since) < LONG_WAIT_NS) return;
  const bool slept = holder->slept_until_ns > since;
  const struct baton_culprit* suspect =
      bpf_map_lookup_elem(&lock_suspects, &lock);
  if (suspect && !slept && !holder->run_sampled_ns) {
    tally(hit, &delays, suspect, 1, hit->now.ns - since);
    return;
  }
  struct baton_culprit culprit;
  describe_run(&culprit, holder);
  culprit.offence = BATON_HELD_LOCK;
  if (slept) culprit.stack = holder->blocking_call.stack;
  if (!holder->fiber) read_command(culprit.name, bpf_get_current_task_btf());
  bpf_map_update_elem(&lock_suspects, &lock, &culprit, BPF_ANY);
  tally(hit, &delays, &culprit, 1, hit->now.ns - since);
}

static __always_inline void blame_limit(struct hit* hit, __u64 fiber) {
  const struct held_member* held = bpf_map_lookup_elem(&held_members, &fiber);
  if (!held) return;
  struct baton_culprit culprit = {.offence = BATON_MAX_CONCURRENCY};
  copy_name(culprit.name, held->group);
  const __u64 waited = minus(hit->now.ns, held->since_ns);
  if (waited >= LONG_WAIT_NS) tally(hit, &delays, &culprit, 1, waited);
  bpf_map_delete_elem(&held_members, &fiber);
}

#endif  // BATON_BPF_DELAYS_BPF_H_
