// Priority classes. A class runs before those below it, but none starves.

#ifndef BATON_PRIORITY_H_
#define BATON_PRIORITY_H_

#include <cstdint>

namespace baton {

// kInherit is the spawner's class, or kNormal on a plain thread.
enum class Priority : uint8_t { kInherit, kHigh, kNormal, kBackground };

}  // namespace baton

#endif  // BATON_PRIORITY_H_
