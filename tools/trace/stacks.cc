#include "tools/trace/stacks.h"

#include <algorithm>
#include <utility>

namespace baton::trace {

uint32_t Stacks::Add(const baton_stack& stack, const Tracer& tracer) {
  if (stack.frames[0] == 0) return 0;
  const auto [known, is_new] = numbers_.try_emplace(
      std::string(reinterpret_cast<const char*>(&stack), sizeof(stack)),
      entries_.size());
  if (is_new) {
    Entry& entry = entries_.emplace_back();
    entry.walked.assign(stack.frames, std::ranges::find(stack.frames, 0U));
    if (const auto snapshot = tracer.Snapshot(stack)) {
      entry.unwound = files_.Unwind(*snapshot);
    }
  }
  return known->second;
}

const Place& Stacks::PlaceOf(uint32_t number) {
  Entry& entry = entries_.at(number);
  if (!entry.place) {
    entry.place = Locate(files_.Describe(entry.unwound));
    // Frame pointers skip callers, but reach beyond the end of a snapshot.
    if (entry.place->function.empty()) {
      Place walked = Locate(files_.Describe(entry.walked));
      if (!walked.function.empty() || entry.place->stack.empty()) {
        entry.place = std::move(walked);
      }
    }
  }
  return *entry.place;
}

}  // namespace baton::trace
