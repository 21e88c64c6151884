// A fiber has its thread to itself, so its values live in a table of the
// thread's, which is emptied when the fiber ends.

#include "baton/fiber_local.h"

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "baton/internal/export.h"
#include "baton/internal/preemption.h"
#include "runtime/task/task.h"

namespace baton::internal {
namespace {

struct LocalTable {
  absl::flat_hash_map<uint64_t, void*> by_key;
  std::vector<std::pair<uint64_t, LocalValue>> by_age;
};

BATON_THREAD_LOCAL LocalTable* local_table = nullptr;

// A value's destructor may use other values, and make new ones.
void DestroyLocalValues() {
  while (!local_table->by_age.empty()) {
    auto [key, value] = std::move(local_table->by_age.back());
    local_table->by_age.pop_back();
    value.reset();
    local_table->by_key.erase(key);
  }
}

// Unlike a thread_local's destructor, a pthread key's runs after those of the
// program's thread_locals, which may use a FiberLocal, and never inside exit().
pthread_key_t ThreadExitKey() {
  static const pthread_key_t key = [] {
    const auto at_thread_exit = [](void*) {
      DestroyLocalValues();
      delete std::exchange(local_table, nullptr);
    };
    pthread_key_t made;
    if (pthread_key_create(&made, at_thread_exit) != 0) {
      Fatal("FiberLocal: the process has no pthread key left");
    }
    return made;
  }();
  return key;
}

}  // namespace

void* LocalKey::Find() const {
  if (local_table == nullptr) return nullptr;
  const auto found =
      local_table->by_key.find(id_.load(std::memory_order_relaxed));
  return found == local_table->by_key.end() ? nullptr : found->second;
}

void* LocalKey::Insert(LocalValue value) {
  static std::atomic<uint64_t> next_id{1};
  uint64_t id = id_.load(std::memory_order_relaxed);
  if (id == 0) {
    const uint64_t fresh = next_id.fetch_add(1, std::memory_order_relaxed);
    if (id_.compare_exchange_strong(id, fresh, std::memory_order_relaxed)) {
      id = fresh;
    }
  }
  if (local_table == nullptr) {
    local_table = new LocalTable;
    pthread_setspecific(ThreadExitKey(), local_table);
  }
  AtFiberExit(&DestroyLocalValues);
  void* const address = value.get();
  local_table->by_age.emplace_back(id, std::move(value));
  local_table->by_key.emplace(id, address);
  return address;
}

}  // namespace baton::internal
