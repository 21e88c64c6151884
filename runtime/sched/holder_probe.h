// Tells whether a slot's holder is blocked, and whether it is safe to signal.
//
// A signal would interrupt a sleep, even one that has ended but whose thread
// has not run since. So it is safe only if the thread is runnable, and has run
// without sleeping since its sleeps were last counted, by itself or by us. And
// it must stand still until the signal is sent, so that it cannot go to sleep:
// the caller moves to its CPU, and checks its clock at the last moment.

#ifndef BATON_RUNTIME_SCHED_HOLDER_PROBE_H_
#define BATON_RUNTIME_SCHED_HOLDER_PROBE_H_

#include <cstdint>
#include <optional>

#include "kernel_shim/proc.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

class HolderProbe {
 public:
  enum class Verdict { kBlocked, kComputing, kUnsure };

  // Without /proc, a thread counts as blocked once its CPU clock has stood
  // still for `patience`.
  Verdict Observe(const Worker& holder, int64_t now, int64_t patience);

  // For a new run.
  void Forget() { seen_ = {}; }
  // Gives back the file that it keeps open.
  void Close() { file_.Close(); }

  // As of the last Observe.
  int64_t cpu_time() const { return seen_.cpu_time; }
  bool lacks_proc() const { return seen_.time != 0 && !seen_.sleeps; }

 private:
  struct Sighting {
    int64_t time = 0;  // Zero: there is none.
    int64_t cpu_time = 0;
    std::optional<uint64_t> sleeps;
  };

  kernel::ThreadProbe file_;
  Sighting seen_;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_HOLDER_PROBE_H_
