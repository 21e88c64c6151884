// Memory for jobs. The scheduler may drop a job's last reference, but must not
// call free, so blocks go to a cache on the thread, and from there in batches
// to a shared depot, which housekeeping gives back to malloc.

#ifndef BATON_RUNTIME_SCHED_BLOCK_POOL_H_
#define BATON_RUNTIME_SCHED_BLOCK_POOL_H_

#include <cstddef>

namespace baton::internal {

// With malloc's header, 240 bytes.
inline constexpr size_t kBlockSize = 232;

// Fiber code or a plain thread. Job::Unref frees the block.
void* AllocateBlock();

// Has the caller's cache emptied when its thread ends. The runtime's threads
// call this first, because it may allocate.
void AdoptBlockCache();

// Frees the depot if nobody has drawn on it since the last call. Returns
// whether it is empty.
bool TrimBlocks();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_BLOCK_POOL_H_
