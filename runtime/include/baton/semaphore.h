// A Semaphore holds permits, to bound how many use something at once.
//
//   baton::Semaphore connections(8);
//
//   if (absl::Status status = connections.Acquire(); !status.ok()) {
//     return status;
//   }
//   absl::Cleanup release = [&] { connections.Release(); };

#ifndef BATON_SEMAPHORE_H_
#define BATON_SEMAPHORE_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/lines.h"

namespace baton {

// Waiters are woken in order of arrival, but a running fiber may overtake them
// for a while; baton/mutex.h has the rules. What was written before a Release
// is visible to whoever gets its permit. May be destroyed as soon as the last
// Acquire returns, even if the Release that ended it has not.
class BATON_API Semaphore {
 public:
  // A negative number of permits, or more than fit in an int64_t, aborts.
  explicit Semaphore(int64_t permits);
  ~Semaphore();
  Semaphore(const Semaphore&) = delete;
  Semaphore& operator=(const Semaphore&) = delete;

  // Waits for a permit and takes it.
  //
  // Cancel-safety: on Cancelled or DeadlineExceeded no permit was taken.
  absl::Status Acquire(Deadline deadline = {});

  // Takes a permit that no waiter is due, even in a cancelled fiber.
  [[nodiscard]] bool TryAcquire();

  // Adds permits. Anybody may, whether or not they took any.
  void Release(int64_t permits = 1);

 private:
  std::atomic<uint64_t> word_;
  internal::Lines<1> lines_;
};

}  // namespace baton

#endif  // BATON_SEMAPHORE_H_
