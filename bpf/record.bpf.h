// The maps, and what every program needs: whose event this is, a clock that
// leaves out the cost of tracing, and ways to record.

#ifndef BATON_BPF_RECORD_BPF_H_
#define BATON_BPF_RECORD_BPF_H_

// clang-format off
#include <stdbool.h>
#include <linux/bpf.h>
#include <asm/ptrace.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>
#include <bpf/usdt.bpf.h>
// clang-format on

#include "bpf/kernel_types.h"
#include "bpf/trace_types.h"

#define MAP(name, map_type, entries, key_type, value_type) \
  struct {                                                 \
    __uint(type, map_type);                                \
    __uint(max_entries, entries);                          \
    __type(key, key_type);                                 \
    __type(value, value_type);                             \
  } name SEC(".maps")

MAP(histograms, BPF_MAP_TYPE_HASH, 8192, struct baton_bucket,
    struct baton_tally);
// Stands in for most of `histograms` unless that is to be pinned: it needs no
// hashing, and CPUs share no cache line.
MAP(short_times, BPF_MAP_TYPE_PERCPU_ARRAY, BATON_METRICS* BATON_SHORT_BUCKETS,
    __u32, struct baton_tally);
MAP(culprits, BPF_MAP_TYPE_HASH, 8192, struct baton_culprit,
    struct baton_tally);
MAP(delays, BPF_MAP_TYPE_HASH, 8192, struct baton_culprit, struct baton_tally);
MAP(snapshots, BPF_MAP_TYPE_LRU_HASH, 1024, struct baton_stack,
    struct baton_snapshot);
MAP(counts, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct baton_counts);
MAP(threads, BPF_MAP_TYPE_HASH, 32768, __u32, struct baton_thread);
MAP(queued_since_ns, BPF_MAP_TYPE_HASH, 131072, __u64, __u64);  // By fiber.
MAP(started, BPF_MAP_TYPE_HASH, 32768, __u32, struct baton_started);  // By tid.

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
} timeline SEC(".maps"), steps SEC(".maps");

// The process, named from inside its own pid namespace: the tracer may be in a
// namespace too, and so cannot know the kernel's number for it.
const volatile __u32 target_namespace;
const volatile __u32 target_pid;

const volatile bool want_steps;
const volatile bool will_pin;

// Set by the loader while the programs run.
bool recording;
bool streaming;  // Somebody reads the ring buffers.
bool want_timeline;
bool all_probes;     // Also `spawn` and `end` are attached.
bool knows_started;  // The map `started` is complete.
__u32 trap_ns;       // The cost of a probe hit outside its program.

// Found at the process's first event.
static int target_tgid;
static __u32 target_level;

static __always_inline struct upid* pid_at(struct pid* pid, __u32 level) {
  return (void*)pid + bpf_core_field_offset(pid->numbers) +
         (__u64)level * bpf_core_type_size(struct upid);
}

static __always_inline bool is_target(struct task_struct* task) {
  if (target_tgid != 0) return task->tgid == target_tgid;
  struct pid* pid = BPF_CORE_READ(task, group_leader, thread_pid);
  const __u32 level = BPF_CORE_READ(pid, level);
  struct upid* own = pid_at(pid, level);
  if ((__u32)BPF_CORE_READ(own, nr) != target_pid ||
      BPF_CORE_READ(own, ns, ns.inum) != target_namespace) {
    return false;
  }
  target_level = level;
  target_tgid = task->tgid;
  return true;
}

// The tid by which the traced process knows one of its threads.
static __always_inline __u32 local_tid(struct task_struct* task) {
  if (target_level == 0) return task->pid;
  struct upid* own = pid_at(BPF_CORE_READ(task, thread_pid), target_level);
  return BPF_CORE_READ(own, nr);
}

// One run of a program.
struct hit {
  void* context;
  struct baton_counts* counts;
  struct baton_stamp now;
  bool interruptible;  // The scheduler's tracepoints are not.
  __u32 trap_ns;
  __u32 tid;                    // For a probe: who fired it.
  struct baton_thread* thread;  // Likewise.
};

// A program that seems to take longer was itself interrupted.
#define LONGEST_PROGRAM_NS 20000

static __always_inline void add(bool shared, __u64* sum, __u64 amount) {
  if (shared) {
    __sync_fetch_and_add(sum, amount);
  } else {
    *sum += amount;
  }
}

#define COUNT(hit, field, amount) \
  add((hit)->interruptible, &(hit)->counts->field, amount)

static __always_inline struct baton_counts* this_cpu_counts(void) {
  const __u32 only = 0;
  return bpf_map_lookup_elem(&counts, &only);
}

// Half of a trap is taken to fall before the program, and half after it.
static __always_inline bool begin_hit(struct hit* hit, __u32 trap) {
  hit->now.ns = bpf_ktime_get_ns();
  hit->counts = this_cpu_counts();
  if (!hit->counts) return false;
  hit->trap_ns = trap;
  hit->now.tracing_ns = hit->counts->tracing_ns + trap / 2;
  hit->now.cpu = bpf_get_smp_processor_id();
  hit->now.switches = hit->counts->machine_switches;
  return true;
}

static __always_inline void end_hit(struct hit* hit) {
  if (!hit->counts) return;
  const __u64 took = bpf_ktime_get_ns() - hit->now.ns;
  COUNT(hit, tracing_ns, hit->trap_ns + (took < LONGEST_PROGRAM_NS ? took : 0));
}

// Declares `hit`, whose cost is counted when the program returns.
#define DECLARE_HIT \
  struct hit hit __attribute__((cleanup(end_hit))) = {.context = ctx}

static __always_inline __u64 minus(__u64 a, __u64 b) {
  return a > b ? a - b : 0;
}

// The time between two stamps, less what tracing cost on their CPU meanwhile.
static __always_inline __u64 net_ns(const struct baton_stamp* from,
                                    const struct baton_stamp* to) {
  const __u64 gross = minus(to->ns, from->ns);
  if (from->cpu != to->cpu) return gross;
  return minus(gross, minus(to->tracing_ns, from->tracing_ns));
}

static __always_inline void* find_or_add(struct hit* hit, void* map,
                                         const void* key, const void* initial) {
  void* value = bpf_map_lookup_elem(map, key);
  if (value) return value;
  bpf_map_update_elem(map, key, initial, BPF_NOEXIST);
  value = bpf_map_lookup_elem(map, key);
  if (!value) COUNT(hit, dropped, 1);
  return value;
}

// `ns` is the latest part of something that has lasted `whole_ns`.
static __always_inline void add_to(bool shared, struct baton_tally* sum,
                                   __u64 count, __u64 ns, __u64 whole_ns) {
  if (!sum) return;
  add(shared, &sum->count, count);
  add(shared, &sum->total_ns, ns);
  // Two CPUs may race here, and the lesser of two records then stands.
  if (whole_ns > sum->longest_ns) sum->longest_ns = whole_ns;
}

static __always_inline void tally_part(struct hit* hit, void* map,
                                       const void* key, __u64 count, __u64 ns,
                                       __u64 whole_ns) {
  static struct baton_tally blank;
  add_to(true, find_or_add(hit, map, key, &blank), count, ns, whole_ns);
}

static __always_inline void tally(struct hit* hit, void* map, const void* key,
                                  __u64 count, __u64 ns) {
  tally_part(hit, map, key, count, ns, ns);
}

static __always_inline void sample(struct hit* hit, enum baton_metric metric,
                                   __u64 ns) {
  // Has every bit set below those that tell the bucket.
  __u64 within = ns >> (BATON_BUCKET_BITS + 1);
  for (int shift = 1; shift < 64; shift *= 2) within |= within >> shift;
  if (!will_pin && ns >> BATON_SHORT_BITS == 0) {
    // `within` is all ones, so their number is the bucket's width as a shift.
    __u32 shift = within - ((within >> 1) & 0x5555);
    shift = (shift & 0x3333) + ((shift >> 2) & 0x3333);
    shift = ((shift * 0x1111) >> 12) & 0xf;
    const __u32 index = metric * BATON_SHORT_BUCKETS +
                        (shift << BATON_BUCKET_BITS) + (ns >> shift);
    add_to(hit->interruptible, bpf_map_lookup_elem(&short_times, &index), 1, ns,
           ns);
    return;
  }
  const struct baton_bucket bucket = {
      .metric = metric, .from_ns = ns & ~within, .below_ns = (ns | within) + 1};
  tally(hit, &histograms, &bucket, 1, ns);
}

static __always_inline __u64 read_register(const void* saved) {
  __u64 value;
  bpf_probe_read_kernel(&value, sizeof(value), saved);
  return value;
}

static __always_inline const struct pt_regs* user_registers(void) {
  return (void*)bpf_task_pt_regs(bpf_get_current_task_btf());
}

// Notes where in user space the current thread is, and keeps a snapshot of the
// first visit to each place.
static __always_inline void take_stack(struct hit* hit,
                                       struct baton_stack* stack) {
  const struct pt_regs* user = user_registers();
  const __u64 sp = read_register(&PT_REGS_SP(user));
  stack->depth = sp % 4096;
  bpf_get_stack(hit->context, stack->frames, sizeof(stack->frames),
                BPF_F_USER_STACK);

  static struct baton_snapshot blank;
  if (bpf_map_lookup_elem(&snapshots, stack)) return;
  struct baton_snapshot* snapshot = find_or_add(hit, &snapshots, stack, &blank);
  if (!snapshot) return;
  snapshot->pc = stack->frames[0];
  snapshot->sp = sp;
  snapshot->fp = read_register(&PT_REGS_FP(user));
  // In pieces, since a read fails as a whole at a page that is not there.
  for (int at = 0; at < BATON_SNAPSHOT_BYTES; at += 1024) {
    if (bpf_probe_read_user(snapshot->memory + at, 1024, (void*)sp + at)) break;
  }
}

static __always_inline void emit(struct hit* hit, struct baton_event* event) {
  // The reader polls: a wake-up would disturb the scheduling under study.
  if (want_timeline && bpf_ringbuf_output(&timeline, event, sizeof(*event),
                                          BPF_RB_NO_WAKEUP) != 0) {
    COUNT(hit, dropped, 1);
  }
}

static __always_inline struct baton_step* reserve_step(struct hit* hit,
                                                       const __u64 size) {
  if (!want_steps || !streaming) return NULL;
  struct baton_step* step = bpf_ringbuf_reserve(&steps, size, 0);
  if (!step) {
    COUNT(hit, dropped, 1);
    return NULL;
  }
  __builtin_memset(step, 0, __builtin_offsetof(struct baton_step, name));
  step->ns = hit->now.ns;
  step->cpu = hit->now.cpu;
  return step;
}

// Sends a step that ends with the field `last`. The remaining arguments are
// expressions that fill in `step`.
#define STEP(hit, step_kind, step_tid, last, ...)                       \
  do {                                                                  \
    struct baton_step* step =                                           \
        reserve_step(hit, __builtin_offsetof(struct baton_step, last) + \
                              sizeof(step->last));                      \
    if (!step) break;                                                   \
    step->kind = step_kind;                                             \
    step->tid = step_tid;                                               \
    __VA_ARGS__;                                                        \
    bpf_ringbuf_submit(step, BPF_RB_NO_WAKEUP);                         \
  } while (0)

static __always_inline void copy_name(char* to, const char* from) {
  __builtin_memcpy(__builtin_assume_aligned(to, 8),
                   __builtin_assume_aligned(from, 8), BATON_NAME_BYTES);
}

// `from` is in the traced process, and may be null.
static __always_inline void read_name(char* to, const char* from) {
  __builtin_memset(__builtin_assume_aligned(to, 8), 0, BATON_NAME_BYTES);
  if (from) bpf_probe_read_user_str(to, BATON_NAME_BYTES, from);
}

static __always_inline void read_command(char* to, struct task_struct* task) {
  __builtin_memset(__builtin_assume_aligned(to, 8), 0, BATON_NAME_BYTES);
  bpf_probe_read_kernel_str(to, sizeof(task->comm), task->comm);
}

#endif  // BATON_BPF_RECORD_BPF_H_
