// What /proc says of this process's threads. Everything copes with its absence.

#ifndef BATON_KERNEL_SHIM_PROC_H_
#define BATON_KERNEL_SHIM_PROC_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernel_shim/files.h"

namespace baton::kernel {

// Tells whether a thread is running or asleep. It keeps the last thread's file
// open, and never allocates. For one caller at a time.
class ThreadProbe {
 public:
  struct Sample {
    bool runnable;                // On a CPU, or waiting for one.
    uint64_t voluntary_switches;  // How often it has gone to sleep.
  };

  // Nothing if the thread has ended, or its file cannot be opened.
  std::optional<Sample> Read(pid_t tid);

  // Read may follow.
  void Close() { file_.reset(); }

 private:
  std::optional<Sample> ReadOpenFile() const;

  pid_t tid_ = 0;
  std::optional<KernelFile> file_;
};

// Whether a thread is on a CPU or waiting for one; nothing if unknown. Cheaper
// than a ThreadProbe, and does not allocate.
std::optional<bool> IsRunnable(pid_t tid);

// The CPU that a thread last ran on, or -1. Does not allocate.
int LastCpu(pid_t tid);

// How many threads the process has, or 0 if unknown. One system call.
int ThreadCount();

std::vector<pid_t> ListThreads();

// Empty if unknown.
std::string ThreadName(pid_t tid);

// The kernel keeps the first 15 bytes.
bool SetThreadName(pid_t tid, const std::string& name);

// The nanoseconds that each CPU has spent running any process, by CPU number.
// They advance in steps of 10 ms. Empty if unknown.
std::vector<int64_t> CpuBusyTimes();

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_PROC_H_
