// The fiber tree, of this process or another.
//
// The tree is found from the fibers that have threads and from each Serve
// and named Executor, upwards and then
// downwards, so another tree of which no fiber has started is only counted. No
// lock is taken: of a process at rest the dump is exact, and of a busy one it
// may miss fibers or show some that have just ended.

#ifndef BATON_RUNTIME_OBSERVE_DUMP_H_
#define BATON_RUNTIME_OBSERVE_DUMP_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "runtime/observe/layout.h"
#include "runtime/observe/memory.h"

namespace baton::internal {

// A fiber, or a group of them such as a Scope.
struct DumpEntry {
  size_t depth = 0;
  uint64_t id = 0;   // Zero for a group.
  std::string name;  // Any bytes.
  std::string state;
  // Of a retaken fiber, "computing" or "blocked" once the watchdog has looked.
  // Of an unstarted one, "max_concurrency" if that holds it back.
  std::string detail;
  std::string priority;
  bool cancelled = false;

  // Of a Serve's group. An idle connection has no fiber.
  std::optional<uint64_t> connections;
  uint64_t idle_connections = 0;

  // While it has a thread.
  uint32_t tid = 0;
  std::string reason;  // Of a wait.
  absl::Duration time_in_state = absl::ZeroDuration();
  uint64_t end_stamp = 0;  // The address of Worker::ended_at.

  // While it sleeps for a lock. A Semaphore has no holder.
  uint64_t lock = 0;
  struct {
    uint64_t id = 0;  // Zero for a plain thread.
    std::string name;
    uint32_t tid = 0;
    uint64_t readers = 0;
  } holder;
};

struct Dump {
  // Beyond this many, only fibers with threads and their ancestors are listed.
  static constexpr size_t kLimit = 200'000;

  std::vector<DumpEntry> entries;  // Each is followed by its descendants.
  uint64_t unlisted = 0;           // Unstarted fibers that are not among them.
};

// Ends in bounded time, whatever `layout` and `memory` hold.
Dump ReadDump(const Layout& layout, ProcessMemory& memory);

// A table. `escape` makes a name safe to print.
std::string FormatDump(const Dump& dump,
                       absl::FunctionRef<std::string(std::string_view)> escape);

// That table for this process. Any thread may call it, at any time.
std::string DumpFibers();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_OBSERVE_DUMP_H_
