// Memory for jobs. The scheduler may drop a job's last reference, but must not
// call free, so blocks go to a cache on the thread, and from there in batches
// to the CPU's depot or, if that is full, to a shared one. Housekeeping gives
// the depots back to malloc.

#ifndef BATON_RUNTIME_BASE_BLOCK_POOL_H_
#define BATON_RUNTIME_BASE_BLOCK_POOL_H_

#include <cstddef>

namespace baton::internal {

// With malloc's header, 240 bytes.
inline constexpr size_t kBlockSize = 232;

// Fiber code or a plain thread. Job::Unref frees the block.
void* AllocateBlock();

// Asks for a cache line, in order to write it.
inline void PrefetchLine(const void* line) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(line));  // The builtin needs -mprfchw.
#else
  __builtin_prefetch(line, 1);
#endif
}

// Asks for all of a block's lines at once. They are often on the CPU that
// spawned or ran the fiber, and would otherwise miss one after another.
inline void PrefetchBlock(const void* block) {
  if (block == nullptr) return;
  for (size_t offset = 0; offset < kBlockSize; offset += 64) {
    PrefetchLine(static_cast<const char*>(block) + offset);
  }
}

// Has the caller's cache emptied when its thread ends. The runtime's threads
// call this first, because it may allocate.
void AdoptBlockCache();

// Frees the depots that nobody has drawn on since the last call. Returns
// whether all are empty.
bool TrimBlocks();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_BLOCK_POOL_H_
