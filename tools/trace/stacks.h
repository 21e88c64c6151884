// Numbers the stacks that the programs have seen, and says where each is.

#ifndef BATON_TOOLS_TRACE_STACKS_H_
#define BATON_TOOLS_TRACE_STACKS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "bpf/trace_types.h"
#include "bpf/tracer.h"
#include "tools/trace/code_files.h"
#include "tools/trace/frames.h"

namespace baton::trace {

class Stacks {
 public:
  explicit Stacks(CodeFiles& files) : files_(files) {}

  // Zero for an empty stack. Unwinds a new one at once, while `tracer` still
  // has its snapshot.
  uint32_t Add(const baton_stack& stack, const Tracer& tracer);

  // Looks up symbols, which is slow. The result lasts as long as this object.
  const Place& PlaceOf(uint32_t number);

 private:
  struct Entry {
    std::vector<uint64_t> walked;  // By frame pointers.
    std::vector<uint64_t> unwound;
    std::optional<Place> place;
  };

  CodeFiles& files_;
  std::unordered_map<std::string, uint32_t> numbers_;  // By a stack's bytes.
  std::deque<Entry> entries_{1};
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_STACKS_H_
