#include "runtime/base/block_pool.h"

#include <array>
#include <atomic>
#include <mutex>
#include <new>
#include <span>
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

// Enough for a burst of a thousand jobs that stay on their CPU.
constexpr int kBatchesPerCpu = 37;
// A block that was freed on a distant CPU takes several spawns to arrive.
constexpr size_t kPrefetched = 4;

// A free block that lists others. A linked list could be prefetched only one
// block ahead. ASan has the listed blocks and the unused entries poisoned. The
// used entries are not, as its leak check ignores pointers in poisoned memory.
struct Batch {
  Batch* next;  // In a depot.
  size_t count;
  std::array<void*, 27> blocks;
};
static_assert(sizeof(Batch) == kBlockSize);

// Blocks are freed into `current` and allocated from it. `spare` is full.
struct BlockCache {
  Batch* current;
  Batch* spare;
  bool adopted;
};
BATON_THREAD_LOCAL BlockCache block_cache;

struct alignas(64) Depot {
  Lock lock;
  std::atomic<int> count{0};  // Written under the lock.
  Batch* batches = nullptr;
  bool drawn_on = false;
};
// One for each CPU, or for several, and last the one that all share.
constinit std::array<Depot, 256 + 1> depots;

Depot& DepotOfThisCpu() {
  return depots[kernel::CurrentCpu() % (depots.size() - 1)];
}

void Deposit(Batch* batch) {
  if (batch == nullptr) return;
  Depot& near = DepotOfThisCpu();
  Depot& depot = near.count.load(std::memory_order_relaxed) < kBatchesPerCpu
                     ? near
                     : depots.back();
  const std::lock_guard guard(depot.lock);
  batch->next = std::exchange(depot.batches, batch);
  depot.count.fetch_add(1, std::memory_order_relaxed);
}

Batch* Withdraw() {
  for (Depot* depot : {&DepotOfThisCpu(), &depots.back()}) {
    if (depot->count.load(std::memory_order_relaxed) == 0) continue;
    const std::lock_guard guard(depot->lock);
    if (depot->batches == nullptr) continue;
    depot->drawn_on = true;
    depot->count.fetch_sub(1, std::memory_order_relaxed);
    return std::exchange(depot->batches, depot->batches->next);
  }
  return nullptr;
}

void FreeBatch(Batch* batch) {
  if (batch == nullptr) return;
  for (void* block : std::span(batch->blocks).first(batch->count)) {
    ASAN_UNPOISON_MEMORY_REGION(block, kBlockSize);
    ::operator delete(block);
  }
  ASAN_UNPOISON_MEMORY_REGION(batch, kBlockSize);
  ::operator delete(batch);
}

// Null if there is none.
void* TakeBlock(BlockCache& cache) {
  if (cache.current == nullptr) {
    cache.current = std::exchange(cache.spare, nullptr);
    if (cache.current == nullptr) cache.current = Withdraw();
    if (cache.current == nullptr) return nullptr;
    for (void* block : std::span(cache.current->blocks).last(kPrefetched)) {
      PrefetchBlock(block);
    }
  }
  Batch& batch = *cache.current;
  if (batch.count == 0) return std::exchange(cache.current, nullptr);
  if (--batch.count >= kPrefetched) {
    PrefetchBlock(batch.blocks[batch.count - kPrefetched]);
  }
  void* block = batch.blocks[batch.count];
  ASAN_POISON_MEMORY_REGION(&batch.blocks[batch.count], sizeof(block));
  return block;
}

void PutBlock(BlockCache& cache, void* block) {
  Batch* batch = cache.current;
  if (batch != nullptr && batch->count < batch->blocks.size()) {
    ASAN_UNPOISON_MEMORY_REGION(&batch->blocks[batch->count], sizeof(block));
    batch->blocks[batch->count++] = block;
    ASAN_POISON_MEMORY_REGION(block, kBlockSize);
    return;
  }
  if (batch != nullptr) Deposit(std::exchange(cache.spare, batch));
  cache.current = ::new (block) Batch;
  cache.current->count = 0;
  ASAN_POISON_MEMORY_REGION(&cache.current->blocks, sizeof(batch->blocks));
}

constinit kernel::ThreadExitHook free_cache([](void*) {
  const BlockCache cache = std::exchange(block_cache, {});
  FreeBatch(cache.current);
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
  void* block = TakeBlock(cache);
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
  PutBlock(cache, this);
  AddHolds(-1);
}

bool TrimBlocks() {
  bool empty = true;
  for (Depot& depot : depots) {
    if (depot.count.load(std::memory_order_relaxed) == 0) continue;
    Batch* batch = nullptr;
    {
      const std::lock_guard guard(depot.lock);
      if (std::exchange(depot.drawn_on, false)) {
        empty = false;
        continue;
      }
      batch = std::exchange(depot.batches, nullptr);
      depot.count.store(0, std::memory_order_relaxed);
    }
    while (batch != nullptr) FreeBatch(std::exchange(batch, batch->next));
  }
  return empty;
}

}  // namespace baton::internal
