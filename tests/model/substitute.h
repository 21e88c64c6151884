// From here on, code in namespace baton that says std::atomic gets the
// checker's. Include it before the headers under test.

#ifndef BATON_TESTS_MODEL_SUBSTITUTE_H_
#define BATON_TESTS_MODEL_SUBSTITUTE_H_

#include <atomic>

// Its atomics are shared with a signal handler, not a thread, and stay real.
#include "baton/internal/preemption.h"
#include "tests/model/checker.h"

// Lookup finds this namespace before the global one, and its own names before
// those that it imports.
namespace baton::std {

using namespace ::std;  // NOLINT(google-build-using-namespace)

template <class T>
using atomic = model::Atomic<T>;

inline void atomic_thread_fence(memory_order order,
                                model::Place place = model::Place::Here()) {
  model::Fence(order, place);
}

}  // namespace baton::std

#endif  // BATON_TESTS_MODEL_SUBSTITUTE_H_
