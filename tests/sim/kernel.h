// Simulated time, CPUs and threads, after Linux's EEVDF. A CPU chooses only
// when a thread wakes, sleeps or yields, and at the tick. Among the threads
// that have not had more than their share, it takes the one whose virtual time
// plus slice is least. Until its slice is over, that one gives way only to a
// shorter slice, or for having had more than its share. Shares go by weight.

#ifndef BATON_TESTS_SIM_KERNEL_H_
#define BATON_TESTS_SIM_KERNEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "runtime/policy/params.h"

namespace baton::sim {

using Action = std::function<void()>;

// Of a thread at nice 0. Each step of nice takes a fifth off.
inline constexpr int64_t kFullWeight = 1024;

struct Thread {
  int64_t Virtual(int64_t time) const { return time * kFullWeight / weight; }

  int64_t slice = internal::kShortKernelSlice;
  bool pinned = true;

  // Written by the kernel.
  int cpu = 0;
  int64_t weight = kFullWeight;
  bool runnable = false;
  int64_t cpu_time = 0;
  int64_t virtual_time = 0;
  int64_t credit = 0;  // What it was owed when it went to sleep.
  int64_t left = 0;    // CPU time until `then`.
  Action then;
};

class Kernel {
 public:
  explicit Kernel(int cpus);

  int64_t now() const { return now_; }
  void At(int64_t time, Action action);
  void RunUntil(int64_t time);

  // Has `thread` use `length` of CPU time and then do `then`, after which it
  // sleeps unless that called Run for it again. It is asleep, or is the caller.
  void Run(Thread& thread, int64_t length, Action then);
  // The same, but lets others run first.
  void Yield(Thread& caller, Action then);
  // Returns what that costs. The thread is asleep, or is the caller.
  int64_t Pin(Thread& thread, int cpu);
  void SetNice(Thread& thread, int nice);

  bool Idle(int cpu) const { return cpus_[cpu].queue.empty(); }
  bool OnCpu(const Thread& thread) const {
    return cpus_[thread.cpu].current == &thread;
  }
  int64_t CpuTime(const Thread& thread);
  int64_t BusyTime(int cpu);

 private:
  struct Cpu {
    std::vector<Thread*> queue;  // The current thread too.
    int64_t load = 0;            // Their weight.
    Thread* current = nullptr;
    int64_t chosen_at = 0;
    int64_t since = 0;  // Its time has been accounted up to here.
    int64_t busy = 0;
    int64_t virtual_time = 0;  // The greatest that any thread has had here.
    uint64_t alarm = 0;        // Earlier ones are void.
    bool must_choose = false;
  };

  void Account(Cpu& cpu) const;
  static int64_t MeanVirtualTime(const Cpu& cpu);
  void Enqueue(Thread& thread);
  void Dequeue(Thread& thread);
  Thread* Choose(const Cpu& cpu) const;
  void Schedule(Cpu& cpu);
  void Finish(Cpu& cpu);
  void SeekIdleCpu(Thread& thread);
  void Balance(Cpu& cpu);
  void Tick();

  int64_t now_ = 1000 * internal::kStall;  // The policy takes zero as long ago.
  std::multimap<int64_t, Action> events_;
  std::vector<Cpu> cpus_;
  Cpu* acting_ = nullptr;  // Its thread is in `then`, which takes no time.
};

}  // namespace baton::sim

#endif  // BATON_TESTS_SIM_KERNEL_H_
