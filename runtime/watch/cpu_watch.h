// Keeps the slots in step with the CPUs that the process may use: its mask, its
// cgroup's quota, and other processes' load. Only the spawner, which is never
// pinned, or whoever starts the runtime.

#ifndef BATON_RUNTIME_WATCH_CPU_WATCH_H_
#define BATON_RUNTIME_WATCH_CPU_WATCH_H_

#include <cstdint>
#include <vector>

#include "runtime/base/config.h"

namespace baton::internal {

class CpuWatch {
 public:
  // Creates the slots and their watchdogs. Returns 0 or an error number.
  int Start(const Config& config);

  // Also restores pins that were undone, and frees threads that inherited one.
  // It must be called again if it returns false, or throws bad_alloc.
  bool Review(int64_t now);

 private:
  int Apply();
  void PlaceSlots();
  void ReviewLoad(int64_t now);
  bool FreeInheritors(int64_t now);

  Config config_;              // As it is now.
  bool applied_ = true;        // The slots match `config_`.
  std::vector<bool> crowded_;  // By slot.
  int64_t window_start_ = 0;
  int64_t process_time_ = 0;
  std::vector<int64_t> busy_times_;
  int64_t scanned_at_ = 0;
  int64_t next_scan_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WATCH_CPU_WATCH_H_
