// Priority classes. A class runs before those below it, but none starves.
//
//   baton::Spawn({.priority = baton::Priority::kBackground}, Compact).Detach();
//   baton::Executor urgent({.priority = baton::Priority::kHigh});
//
// A high fiber goes ahead of all that is queued, on its own slot or another,
// and takes the slot from a lower fiber that is running. A class that has been
// kept waiting for 16 time slices gets a turn.
//
// A background fiber runs on a thread whose nice value is 10 more than the
// process's, and keeps no slot from others. So the kernel takes the CPU from it
// whenever other work comes, even in the middle of a loop, and gives it a tenth
// of a normal thread's share otherwise. Threads and processes that it starts
// inherit the nice value.
//
// There is no priority inheritance, but neither is a lock's holder ever stopped
// for its class. While the CPU is busy a background holder goes on at that
// tenth, and once the others all wait for it, at full speed. That is so for
// baton's locks and for std::mutex alike. One that *waits in baton* with a lock
// held may resume 16 slices late.

#ifndef BATON_PRIORITY_H_
#define BATON_PRIORITY_H_

#include <cstdint>

namespace baton {

// kInherit is the spawner's class, or kNormal on a plain thread.
enum class Priority : uint8_t { kInherit, kHigh, kNormal, kBackground };

}  // namespace baton

#endif  // BATON_PRIORITY_H_
