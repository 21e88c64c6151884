// Words for what the scheduler stores as numbers.

#ifndef BATON_RUNTIME_OBSERVE_NAMES_H_
#define BATON_RUNTIME_OBSERVE_NAMES_H_

#include <cstdint>
#include <iterator>

#include "baton/internal/wait.h"

namespace baton::internal {

// `reason` is a WaitReason, perhaps of a later version of baton.
inline const char* WaitReasonName(uint64_t reason) {
  static constexpr const char* kNames[] = {
      "none",         "join",       "sleep",        "send",     "receive",
      "select",       "mutex",      "shared_mutex", "cond_var", "semaphore",
      "notification", "wait_group", "drain",        "read",     "write",
      "accept",       "connect",    "serve"};
  static_assert(std::size(kNames) ==
                static_cast<size_t>(WaitReason::kServe) + 1);
  return reason < std::size(kNames) ? kNames[reason] : "unknown";
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_OBSERVE_NAMES_H_
