// A fiber has its thread to itself, so its values live in a table of the
// thread's, which is emptied when the fiber ends.

#include "baton/fiber_local.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include "baton/internal/export.h"
#include "baton/internal/preemption.h"
#include "kernel_shim/thread_exit.h"
#include "runtime/task/inherited.h"
#include "runtime/task/task.h"

namespace baton::internal {
namespace {

struct LocalTable {
  // Not Abseil's, which a failed allocation would leave corrupt.
  std::unordered_map<uint64_t, void*> by_key;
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

// The destructors of the program's thread_locals may still use a FiberLocal.
constinit kernel::ThreadExitHook destroy_table([](void*) {
  do {
    DestroyLocalValues();
  } while (DestroyInheritedValue());
  delete std::exchange(local_table, nullptr);
});

// Has the calling thread's values destroyed when it ends.
void EnsureTable() {
  if (local_table != nullptr) return;
  auto table = std::make_unique<LocalTable>();
  if (!destroy_table.Arm(table.get())) throw std::bad_alloc();
  local_table = table.release();
}

}  // namespace

void* LocalKey::Find() const {
  if (local_table == nullptr) return nullptr;
  const auto found =
      local_table->by_key.find(id_.load(std::memory_order_relaxed));
  return found == local_table->by_key.end() ? nullptr : found->second;
}

uint64_t LocalKey::Id() {
  static std::atomic<uint64_t> next_id{1};
  uint64_t id = id_.load(std::memory_order_relaxed);
  if (id == 0) {
    const uint64_t fresh = next_id.fetch_add(1, std::memory_order_relaxed);
    if (id_.compare_exchange_strong(id, fresh, std::memory_order_relaxed)) {
      id = fresh;
    }
  }
  return id;
}

void* LocalKey::Insert(LocalValue value) {
  EnsureTable();
  AtFiberExit(&DestroyLocalValues);
  const uint64_t id = Id();
  void* const address = value.get();
  // If either throws, the other has not changed and `value` is destroyed.
  auto& by_age = local_table->by_age;
  if (by_age.size() == by_age.capacity()) by_age.reserve(2 * by_age.size() + 1);
  local_table->by_key.emplace(id, address);
  by_age.emplace_back(id, std::move(value));
  return address;
}

InheritedValue* LocalKey::FindInherited() const {
  const uint64_t id = id_.load(std::memory_order_relaxed);
  for (auto* one = inherited_values; one != nullptr; one = one->next) {
    if (one->key == id) return one;
  }
  return dying_value != nullptr && dying_value->key == id ? dying_value
                                                          : nullptr;
}

InheritedValue* LocalKey::Insert(std::unique_ptr<InheritedValue> value) {
  if (CurrentTask() == nullptr) EnsureTable();
  value->key = Id();
  value->next = inherited_values;
  return inherited_values = value.release();
}

}  // namespace baton::internal
