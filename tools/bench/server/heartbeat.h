// Sees when a CPU is not running at all, as when a hypervisor withholds it.
//
// A perf event has the CPU note the time in a timer interrupt every 250 µs, and
// a late note is a stall. No thread is woken: that would make the kernel's
// scheduler choose again, and so change the latencies being measured. Without
// the right to profile a whole CPU (CAP_PERFMON) it sees nothing.

#ifndef BATON_TOOLS_BENCH_SERVER_HEARTBEAT_H_
#define BATON_TOOLS_BENCH_SERVER_HEARTBEAT_H_

#include <linux/perf_event.h>

#include <cstdint>
#include <vector>

#include "tools/bench/server/stalls.h"

namespace baton::bench {

class Heartbeat {
 public:
  explicit Heartbeat(int cpu);
  ~Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

  // Adds the stalls that have ended since the last call. There is room for the
  // notes of four seconds.
  void TakeStalls(std::vector<Interval>& stalls);

 private:
  perf_event_mmap_page* ring_ = nullptr;
  int64_t last_beat_ns_ = 0;
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_HEARTBEAT_H_
