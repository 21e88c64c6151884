// Where those who want a lock or a permit wait. The rules are in
// runtime/sync/arbiter.h.

#ifndef BATON_INTERNAL_LINES_H_
#define BATON_INTERNAL_LINES_H_

#include <cstdint>

#include "baton/internal/lock.h"
#include "baton/internal/wait.h"

namespace baton::internal {

class Contender;

// The priority classes, from kHigh at rank zero.
inline constexpr int kRanks = 3;

// A line for each rank. With two modes, readers have lines of their own.
template <int kModes>
struct Lines {
  Lock lock;  // Guards the rest.
  // Those who were woken from a line, and have yet to win or to sleep again.
  int32_t awake[kModes * kRanks] = {};
  WaitQueue asleep[kModes * kRanks];
  Contender* favoured = nullptr;  // One of the awake, who has a reservation.
};

}  // namespace baton::internal

#endif  // BATON_INTERNAL_LINES_H_
