// A service is what an Executor and a Serve have in common: a root group with a
// name and a meter, which metrics and dumps can find.

#ifndef BATON_RUNTIME_TASK_SERVICE_H_
#define BATON_RUNTIME_TASK_SERVICE_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "baton/priority.h"
#include "runtime/task/group.h"
#include "runtime/task/meter.h"

namespace baton::internal {

struct Service {
  enum class Kind : uint8_t { kExecutor, kServe };

  struct Options {
    Kind kind = Kind::kExecutor;
    std::string_view name;
    Priority priority = Priority::kNormal;
    absl::Duration queue_target;
    uint32_t max_running = 1;
    uint32_t max_held = 0;
  };

  explicit Service(const Options& options);
  // The group must be idle.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  QueueMeter meter;  // A Serve tells it of each start itself.
  const Kind kind;
  const std::string name;
  Group* const group;

  // Its place in `services`: the next one, and what points to this one.
  Service* next = nullptr;
  Service** link = nullptr;

  // Apart from the above, which all work reads.
  alignas(64) std::atomic<uint32_t> connections{0};  // A Serve's open ones.
  std::atomic<uint64_t> refused{0};                  // An Executor's tasks.
};

// Every Serve, and each Executor that has a name. For other processes to read.
extern Service* services;

// Visits those. No service can be made or destroyed meanwhile.
void ForEachService(absl::FunctionRef<void(const Service&)> visit);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_SERVICE_H_
