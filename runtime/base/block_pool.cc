#include "runtime/base/block_pool.h"

#include <array>
#include <atomic>
#include <mutex>
#include <new>
#include <utility>

#include "absl/base/config.h"
#include "baton/internal/lock.h"
#include "baton/internal/preemption.h"
#include "kernel_shim/rseq.h"
#include "kernel_shim/thread_exit.h"
#include "runtime/base/runnable.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace baton::internal {
namespace {

constexpr int kBlocksPerBatch = 32;
// Enough for a burst of a thousand jobs that stay on their CPU.
constexpr int kBatchesPerCpu = 32;

struct FreeBlock {
  FreeBlock* next;
  FreeBlock* next_batch;  // In the first block of a batch in the depot.
};

// Blocks are freed into `filling` and allocated from it, or else from `spare`.
struct BlockCache {
  FreeBlock* filling;
  FreeBlock* spare;
  int filled;
  bool adopted;
};
BATON_THREAD_LOCAL BlockCache block_cache;

struct alignas(64) Depot {
  Lock lock;
  std::atomic<int> count{0};  // Written under the lock.
  FreeBlock* batches = nullptr;
  bool drawn_on = false;
};
// One for each CPU, or for several, and last the one that all share.
constinit std::array<Depot, 256 + 1> depots;

Depot& DepotOfThisCpu() {
  return depots[kernel::CurrentCpu() % (depots.size() - 1)];
}

void Deposit(FreeBlock* batch) {
  if (batch == nullptr) return;
  Depot& near = DepotOfThisCpu();
  Depot& depot = near.count.load(std::memory_order_relaxed) < kBatchesPerCpu
                     ? near
                     : depots.back();
  const std::lock_guard guard(depot.lock);
  batch->next_batch = std::exchange(depot.batches, batch);
  depot.count.fetch_add(1, std::memory_order_relaxed);
}

FreeBlock* Withdraw() {
  for (Depot* depot : {&DepotOfThisCpu(), &depots.back()}) {
    if (depot->count.load(std::memory_order_relaxed) == 0) continue;
    const std::lock_guard guard(depot->lock);
    if (depot->batches == nullptr) continue;
    depot->drawn_on = true;
    depot->count.fetch_sub(1, std::memory_order_relaxed);
    return std::exchange(depot->batches, depot->batches->next_batch);
  }
  return nullptr;
}

void FreeBatch(FreeBlock* block) {
  while (block != nullptr) {
    ASAN_UNPOISON_MEMORY_REGION(block, kBlockSize);
    ::operator delete(std::exchange(block, block->next));
  }
}

constinit kernel::ThreadExitHook free_cache([](void*) {
  const BlockCache cache = std::exchange(block_cache, {});
  FreeBatch(cache.filling);
  FreeBatch(cache.spare);
});

}  // namespace

void AdoptBlockCache() {
  // If there is no memory for that, the next use of the cache tries again.
  block_cache.adopted = free_cache.Arm(&block_cache);
}

void* AllocateBlock() {
  BlockCache& cache = block_cache;
  if (!cache.adopted) AdoptBlockCache();
  AddHolds(1);
  FreeBlock* block = cache.filling;
  if (block != nullptr) {
    cache.filling = block->next;
    --cache.filled;
  } else {
    block = cache.spare != nullptr ? cache.spare : Withdraw();
    if (block != nullptr) cache.spare = block->next;
    PrefetchBlock(cache.spare);
  }
  AddHolds(-1);
  if (block == nullptr) return ::operator new(kBlockSize);
  ASAN_UNPOISON_MEMORY_REGION(block, kBlockSize);
  return block;
}

void Job::Unref() {
  // Nobody adds a reference without having one, or the lock of a parent that
  // stands for one.
  if (refs.load(std::memory_order_acquire) != 1 &&
      refs.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  BlockCache& cache = block_cache;
  if (!cache.adopted) AdoptBlockCache();
  AddHolds(1);
  if (cache.filled == kBlocksPerBatch) {
    Deposit(std::exchange(cache.spare, std::exchange(cache.filling, nullptr)));
    cache.filled = 0;
  }
  cache.filling = ::new (static_cast<void*>(this)) FreeBlock{cache.filling, {}};
  ++cache.filled;
  ASAN_POISON_MEMORY_REGION(cache.filling + 1, kBlockSize - sizeof(FreeBlock));
  AddHolds(-1);
}

bool TrimBlocks() {
  bool empty = true;
  for (Depot& depot : depots) {
    if (depot.count.load(std::memory_order_relaxed) == 0) continue;
    FreeBlock* batch = nullptr;
    {
      const std::lock_guard guard(depot.lock);
      if (std::exchange(depot.drawn_on, false)) {
        empty = false;
        continue;
      }
      batch = std::exchange(depot.batches, nullptr);
      depot.count.store(0, std::memory_order_relaxed);
    }
    while (batch != nullptr) FreeBatch(std::exchange(batch, batch->next_batch));
  }
  return empty;
}

}  // namespace baton::internal
