// ParallelFor spreads a loop that computes over the slots.
//
//   absl::Status status = baton::ParallelFor(0, pixels.size(), [&](size_t i) {
//     pixels[i] = Shade(i);
//   });
//
// It runs as many iterations at once as there are slots, and no more. For work
// that mostly waits, spawn a fiber for each piece in a Scope.

#ifndef BATON_PARALLEL_FOR_H_
#define BATON_PARALLEL_FOR_H_

#include <cstddef>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/internal/export.h"

namespace baton {
namespace internal {

using ChunkFunction = absl::FunctionRef<absl::Status(size_t, size_t)>;
BATON_API absl::Status RunInChunks(size_t begin, size_t end,
                                   ChunkFunction chunk);

}  // namespace internal

// Calls `fn(i)` once for each i in [begin, end), in no set order, on the caller
// and on helper fibers. `fn` returns void or absl::Status, and is not copied.
// Loops may nest. On OK every call has been made; on any return none is still
// running, and all they wrote is visible.
//
// The first call to fail cancels the others, and its status is returned or its
// exception rethrown.
//
// Cancel-safety: after a failure, Cancelled or DeadlineExceeded, each index has
// been visited once or not at all. Cancellation is noticed between runs of
// iterations, each sized to take some tens of microseconds.
template <class F>
absl::Status ParallelFor(size_t begin, size_t end, F&& fn) {
  using R = std::invoke_result_t<F&, size_t>;
  static_assert(std::is_void_v<R> || std::is_same_v<R, absl::Status>,
                "ParallelFor's function must return void or absl::Status");
  return internal::RunInChunks(begin, end, [&fn](size_t from, size_t to) {
    for (size_t i = from; i < to; ++i) {
      if constexpr (std::is_void_v<R>) {
        fn(i);
      } else if (absl::Status status = fn(i); !status.ok()) {
        return status;
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace baton

#endif  // BATON_PARALLEL_FOR_H_
