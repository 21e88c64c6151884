// A WaitGroup counts unfinished work that is not a fiber of your own, such as
// callbacks. To wait for fibers, a Scope is simpler.
//
//   baton::WaitGroup pending;
//   for (Request& request : requests) {
//     pending.Add();
//     client.Start(request, [&] { pending.Done(); });
//   }
//   baton::NoCancel no_cancel;  // The callbacks use `pending`.
//   pending.Wait().IgnoreError();

#ifndef BATON_WAIT_GROUP_H_
#define BATON_WAIT_GROUP_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/wait.h"

namespace baton {

// May be used again once the count is zero, and destroyed as soon as the last
// Wait returns OK, even if the Done that ended it has not returned.
class BATON_API WaitGroup {
 public:
  constexpr WaitGroup() = default;
  explicit WaitGroup(int64_t count) { Add(count); }
  WaitGroup(const WaitGroup&) = delete;
  WaitGroup& operator=(const WaitGroup&) = delete;

  // Raises the count. A negative `count`, or a total beyond int64_t, aborts.
  void Add(int64_t count = 1);

  // Lowers the count by one. Aborts if it is zero.
  void Done();

  // Waits for the count to be zero. What was written before each Done is then
  // visible.
  //
  // Cancel-safety: waiting changes nothing. After Cancelled or DeadlineExceeded
  // the work may still be running, and the group must outlive its Done calls.
  absl::Status Wait(Deadline deadline = {});

 private:
  std::atomic<int64_t> count_{0};  // Falls to zero only under `lock_`.
  internal::Lock lock_;
  internal::WaitQueue waiters_;
};

}  // namespace baton

#endif  // BATON_WAIT_GROUP_H_
