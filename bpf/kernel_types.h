// The kernel's fields that the programs read. libbpf finds their real offsets
// in the running kernel's BTF.

#ifndef BATON_BPF_KERNEL_TYPES_H_
#define BATON_BPF_KERNEL_TYPES_H_

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), \
                             apply_to = record)

struct ns_common {
  unsigned int inum;
};

struct pid_namespace {
  struct ns_common ns;
};

struct upid {
  int nr;
  struct pid_namespace* ns;
};

struct pid {
  unsigned int level;
  struct upid numbers[1];
};

typedef struct {
  int counter;
} atomic_t;

struct signal_struct {
  atomic_t live;
};

struct cfs_rq {
  int throttle_count;  // With CONFIG_CFS_BANDWIDTH.
};

struct sched_entity {
  struct cfs_rq* cfs_rq;
};

struct task_struct {
  unsigned int __state;
  unsigned int flags;
  int static_prio;
  int pid;
  int tgid;
  struct task_struct* group_leader;
  struct pid* thread_pid;
  struct signal_struct* signal;
  struct sched_entity se;
  int wake_cpu;
  char comm[16];
};

#pragma clang attribute pop

#define PF_EXITING 0x4
#define NICE_19_PRIO 139

#endif  // BATON_BPF_KERNEL_TYPES_H_
