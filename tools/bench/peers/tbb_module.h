// The part of TBB's rows that links to TBB. It is a shared object, so that only
// these rows need the library.

#ifndef BATON_TOOLS_BENCH_PEERS_TBB_MODULE_H_
#define BATON_TOOLS_BENCH_PEERS_TBB_MODULE_H_

#include <cstddef>
#include <cstdint>

#include "tools/bench/peers/workload.h"

namespace baton::bench {

// The work comes as pointers, so that every contender runs the same copy of it.
struct TbbModule {
  void (*start_threads)();
  void (*run_batch)(const Batch& batch, void (Batch::*run_long_task)() const);
  int64_t (*skynet)(int64_t first, int64_t leaves);
  void (*run_loop)(Loop& loop, void (Loop::*iterate)(size_t));
};

extern "C" const TbbModule kTbbModule;

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_PEERS_TBB_MODULE_H_
