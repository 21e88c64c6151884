// The argument of the probe `run`. BPF programs include this too. Reading one
// record costs them less than reading its fields as arguments. Only append.

#ifndef BATON_RUNTIME_BASE_RUN_RECORD_H_
#define BATON_RUNTIME_BASE_RUN_RECORD_H_

#include <linux/types.h>

#define BATON_RUN_HANDED 1  // It got the slot from another thread.
#define BATON_RUN_FIRST 2
#define BATON_RUN_NO_SLOT 4

// Times are CLOCK_MONOTONIC, and are kept only while a tracer is attached.
struct baton_run_record {  // NOLINT(readability-identifier-naming): a C type.
  __u64 fiber;
  __u64 spawned_ns;  // On a first run; zero if it is not known.
  __u64
      end_stamp;  // The address of the time when the thread's last fiber ended.
  __s32 slot;
  __u16 flags;
  __u16 priority;
  char name[32];  // Its first 31 bytes, and then zeros.
};

#endif  // BATON_RUNTIME_BASE_RUN_RECORD_H_
