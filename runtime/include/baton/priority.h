// Priority classes. A class runs before those below it, but none starves.
//
//   baton::Spawn({.priority = baton::Priority::kBackground}, Compact).Detach();
//   baton::Executor urgent({.priority = baton::Priority::kHigh});
//
// A high fiber goes ahead of all that is queued, on its own slot or another,
// and takes the slot from a lower fiber, unless that is under NoPreempt or the
// time slice is over 800 us. If it overruns its slice it shares the CPU with
// normal fibers. A class that has been kept waiting for 16 slices gets one.
//
// A background fiber runs on a thread at nice 19, and keeps no slot from
// others. So the kernel takes the CPU from it whenever other work comes, even
// in the middle of a loop, and on a CPU that is never idle gives it a 70th of
// what a normal thread gets. Threads and processes that it starts inherit that.
//
// There is no priority inheritance, but neither is a lock's holder stopped for
// its class. A background holder has all the time that others leave, as when
// they wait for it, and at least that 70th. That is so for baton's locks and
// for std::mutex alike. One that waits in baton with a lock held may resume 16
// slices late.
//
// In the modes that stop fibers (see Preemption), a background fiber has an
// ordinary thread and a slot, and is stopped as soon as other work wants that.

#ifndef BATON_PRIORITY_H_
#define BATON_PRIORITY_H_

#include <cstdint>

namespace baton {

// kInherit is the spawner's class, or kNormal on a plain thread.
enum class Priority : uint8_t { kInherit, kHigh, kNormal, kBackground };

}  // namespace baton

#endif  // BATON_PRIORITY_H_
