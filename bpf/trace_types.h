// What the BPF programs share with user space. bpftool shows these names, and
// scripts read pinned maps by them, so only append.

#ifndef BATON_BPF_TRACE_TYPES_H_
#define BATON_BPF_TRACE_TYPES_H_

#include <linux/types.h>

#define BATON_NAME_BYTES 32
#define BATON_STACK_FRAMES 12
#define BATON_SNAPSHOT_BYTES 32768

// Each power of two is cut into 16 buckets, so none is wider than 6.25%.
#define BATON_BUCKET_BITS 4
// The map `short_times` has those of times under 2^20 ns, about a millisecond.
#define BATON_SHORT_BITS 20
#define BATON_SHORT_BUCKETS \
  ((BATON_SHORT_BITS - BATON_BUCKET_BITS + 1) << BATON_BUCKET_BITS)

// NOLINTBEGIN(readability-identifier-naming): these are C types.

enum baton_metric {
  // From baton's probes.
  BATON_HANDOFF,  // The sum of the next three, which leave out the probes'
                  // cost.
  BATON_HANDOFF_WAKE,
  BATON_HANDOFF_SWITCH,
  BATON_HANDOFF_RETURN,
  BATON_HANDOFF_PROBED,  // By the clock, the probes' cost included.
  BATON_QUEUE_WAIT,
  BATON_ON_CPU,
  BATON_BLOCKED,
  BATON_SPIN,
  // From the kernel's tracepoints, for any process.
  BATON_KERNEL_WAKE,
  BATON_KERNEL_WAKE_TO_RUN,
  BATON_KERNEL_SWITCH,
  BATON_THREAD_ON_CPU,
  BATON_METRICS,
};

// The key of the map `histograms`. Only buckets that were hit are present.
struct baton_bucket {
  enum baton_metric metric;
  __u32 unused;
  __u64 from_ns;
  __u64 below_ns;
};

struct baton_tally {
  __u64 count;
  __u64 total_ns;
  __u64 longest_ns;
};

enum baton_offence {
  BATON_RAN_LONG,       // Overran and lost its slot, or computed for 1 ms.
  BATON_BLOCKING_CALL,  // Slept in the kernel while it held a slot.
  BATON_SLOTLESS_CALL,  // Slept there while loose or in a BlockingRegion.
  // Only in the map `delays`.
  BATON_HELD_LOCK,
  BATON_OTHER_PROCESS,    // `name` is the command's.
  BATON_QUOTA,            // The cgroup was throttled.
  BATON_MAX_CONCURRENCY,  // `name` is the Serve's or Executor's.
};

// A place in a program. It is the key of the map `snapshots`.
struct baton_stack {
  // The low bits of the stack pointer. They tell callers apart where there are
  // no frame pointers.
  __u64 depth;
  // By frame pointers, innermost first. Zeros follow the last.
  __u64 frames[BATON_STACK_FRAMES];
};

// Enough of a thread to unwind its stack later, by the program's unwind tables.
struct baton_snapshot {
  __u64 pc;
  __u64 sp;
  __u64 fp;
  __u8 memory[BATON_SNAPSHOT_BYTES];  // From `sp` up.
};

// The key of the maps `culprits` and `delays`.
struct baton_culprit {
  enum baton_offence offence;
  __u32 unused;
  char name[BATON_NAME_BYTES];
  struct baton_stack stack;
};

// The one value of the per-CPU map `counts`.
struct baton_counts {
  __u64 spawns;
  __u64 starts;
  __u64 ends;
  __u64 waits;
  __u64 steals;
  __u64 preemptions;
  __u64 retakes;
  __u64 handoffs;
  __u64 handoffs_same_cpu;     // One kernel switch, from waker to woken.
  __u64 handoffs_interrupted;  // On one CPU, but another task ran in between.
  __u64 handoffs_cross_cpu;
  __u64 voluntary_switches;
  __u64 involuntary_switches;
  __u64 wakeups_same_cpu;
  __u64 wakeups_cross_cpu;
  __u64 machine_switches;  // Of every process.
  __u64 probe_hits;
  __u64 tracing_ns;  // What the probes and the programs have cost.
  __u64 dropped;     // Events that found a map or the ring buffer full.
};

enum baton_event_kind {
  // A fiber's turn on a slot, by how it ended.
  BATON_RUN_ENDED,
  BATON_RUN_WAITED,  // `detail` is the WaitReason.
  BATON_RUN_RELEASED,
  BATON_RUN_PREEMPTED,
  BATON_RUN_RETAKEN,  // `detail` is a baton_retake.
  BATON_STOLE,        // `detail` is the victim.
  BATON_SPUN,
  // A piece of a fiber's time without a slot. `detail` is 1 for the last.
  BATON_SLOTLESS_ON_CPU,
  BATON_SLOTLESS_RUNNABLE,
  BATON_SLOTLESS_ASLEEP,
};

enum baton_retake {
  BATON_HOLDER_OVERRAN,
  BATON_HOLDER_BLOCKED,
  BATON_HOLDER_DISPLACED,  // Runnable, but the kernel ran an idle worker.
};

// A record of the ring buffer `timeline`. Times are CLOCK_MONOTONIC.
struct baton_event {
  __u64 begin_ns;
  __u64 end_ns;
  __u64 fiber;
  enum baton_event_kind kind;
  __s32 slot;
  __s32 detail;
  __u32 tid;
  __u32 stolen;  // How many fibers a steal took.
  __u32 handed;  // Whether a run began with a handoff.
  char name[BATON_NAME_BYTES];
  __u64 queued_ns;  // How long a run had waited for its slot.
};

enum baton_step_kind {
  // By the thread `tid`, about `fiber`.
  BATON_STEP_SPAWN,
  BATON_STEP_HOLD,  // `name` is its group's, and `value` the limit.
  BATON_STEP_READY,
  // Of the thread `tid` and its fiber.
  BATON_STEP_RUN,     // `value` is its Priority. Has a `name`.
  BATON_STEP_ADOPT,   // It was running when the trace began. Has a `name`.
  BATON_STEP_RENAME,  // Has a `name`.
  BATON_STEP_WAIT,    // `value` is the WaitReason.
  BATON_STEP_REQUEUE,
  BATON_STEP_LOSE_SLOT,
  BATON_STEP_END,
  BATON_STEP_LOCK,   // It will sleep for the lock at `value`; zero afterwards.
  BATON_STEP_STACK,  // Where it computes.
  BATON_STEP_CALL,   // Where it is about to sleep or wait.
  // The kernel's.
  BATON_STEP_ON_CPU,  // `name` is the command's; see baton_step::tid.
  BATON_STEP_PREEMPTED,
  BATON_STEP_SLEEP,
  BATON_STEP_WAKE,      // By the thread `value`, if that is not zero.
  BATON_STEP_THROTTLE,  // Of `cpu`: begins if `value` is 1, ends if 0.
  BATON_STEP_EXIT,
};

// A record of the ring buffer `steps`, which has every change in the state of a
// thread or CPU. It is cut short after the last field that its kind uses.
struct baton_step {
  __u64 ns;
  __u64 fiber;
  __u64 value;
  enum baton_step_kind kind;
  __u32 tid;  // Zero for another process's; `value` is its pid, or 0 if idle.
  __u32 cpu;
  __s32 slot;
  char name[BATON_NAME_BYTES];
  struct baton_stack stack;
};

// The value of the map `started`: a fiber that is older than the trace.
struct baton_started {
  __u64 fiber;
  __u64 running;    // In its own code, with or without a slot.
  __u64 seen_ns;    // Just before the process was read.
  __u64 end_stamp;  // See baton_thread.
  char name[BATON_NAME_BYTES];
};

// A moment on one CPU. Zero `ns` means none.
struct baton_stamp {
  __u64 ns;
  __u64 tracing_ns;
  __u32 cpu;
  __u32 switches;
};

// The value of the map `threads`, whose key is a tid in the traced process's
// own pid namespace. It is the programs' working state.
struct baton_thread {
  // First, beside the key, all that a waker on another CPU touches.
  struct baton_stamp waking;
  __u64 woken_ns;        // Unless a fiber has got a slot on it since.
  __u64 slept_until_ns;  // The end of its last long sleep.
  __u64 lock;            // The one that it sleeps for, if any.
  __u64 off_cpu_since_ns;
  __u8 settled;  // The map `started` has nothing more to say of it.
  __u8 probed;   // It has begun or ended a run.
  __u8 handed;
  __u8 loose;
  __u8 lost_slot_computing;
  __u8 asleep;         // In `blocking_call`,
  __u8 blocked;        // which began with a slot.
  __u8 lock_is_futex;  // Not one of baton's.

  __u64 fiber;
  char name[BATON_NAME_BYTES];
  // Unless the probe `end` is attached: where the process notes when this
  // thread's fiber ends, and the earliest time that can be this fiber's.
  __u64 end_stamp;
  __u64 ends_after_ns;

  // The fiber's run, and its turn on a slot.
  __u64 run_began_ns;              // Zero between turns.
  __u64 run_on_cpu_ns;             // Until `run_resumed`.
  struct baton_stamp run_resumed;  // When it last got the CPU.
  __u64 run_sampled_ns;  // How much it had computed at `run_stack`, or zero.
  __u64 run_blamed_ns;   // How much of it `culprits` has.
  __u64 run_queued_ns;
  __u64 retaken_early;  // A fiber that lost the slot before it ran.
  __s32 slot;
  __u32 handing_to;
  __u64 on_cpu_since_ns;

  // The steps of the handoff to it.
  struct baton_stamp handoff_began;
  struct baton_stamp handoff_sent;
  struct baton_stamp handoff_switched;

  struct baton_stamp woken_switch;
  __u64 lock_since_ns;
  __u64 slotless_since_ns;  // The end of the timeline's last piece.
  struct baton_stack run_stack;
  struct baton_culprit blocking_call;
};

// NOLINTEND(readability-identifier-naming)

#endif  // BATON_BPF_TRACE_TYPES_H_
