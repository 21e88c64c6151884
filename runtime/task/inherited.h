// The values of InheritedLocals. A spawner copies its list into the task, so
// that a fiber's start allocates nothing.

#ifndef BATON_RUNTIME_TASK_INHERITED_H_
#define BATON_RUNTIME_TASK_INHERITED_H_

#include <utility>

#include "baton/fiber_local.h"
#include "baton/internal/export.h"

namespace baton::internal {

// The caller's, newest first.
inline BATON_THREAD_LOCAL InheritedValue* inherited_values = nullptr;
// The one whose destructor is running, which may still use it.
inline BATON_THREAD_LOCAL InheritedValue* dying_value = nullptr;

// If it throws, `copies` has those made so far.
inline void CopyInheritedValues(InheritedValue*& copies) {
  InheritedValue** end = &copies;
  for (const auto* one = inherited_values; one != nullptr; one = one->next) {
    *end = one->Copy();
    (*end)->key = one->key;
    end = &(*end)->next;
  }
}

// Destroys the newest of the caller's values. Returns false if it has none.
inline bool DestroyInheritedValue() {
  if (inherited_values == nullptr) return false;
  dying_value = std::exchange(inherited_values, inherited_values->next);
  delete dying_value;
  dying_value = nullptr;
  return true;
}

// Tasks that are made while this lives inherit no values.
class [[nodiscard]] NoInheritance {
 public:
  NoInheritance() : hidden_(std::exchange(inherited_values, nullptr)) {}
  ~NoInheritance() { inherited_values = hidden_; }
  NoInheritance(const NoInheritance&) = delete;
  NoInheritance& operator=(const NoInheritance&) = delete;

 private:
  InheritedValue* const hidden_;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_INHERITED_H_
