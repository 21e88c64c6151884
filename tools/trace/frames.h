// Finds the program's own code in a stack.

#ifndef BATON_TOOLS_TRACE_FRAMES_H_
#define BATON_TOOLS_TRACE_FRAMES_H_

#include <string>
#include <vector>

namespace baton::trace {

struct Frame {
  std::string function;     // Demangled; FILE+OFFSET if it has no symbol.
  bool in_library = false;  // In a shared library under some lib directory.
};

// A stack, as a report shows it.
struct Place {
  // The innermost function that is the program's own: not a library's, baton's,
  // Abseil's or the standard library's. Empty if there is none.
  std::string function;
  std::string call;  // What that function called, unless it is baton's.
  // Innermost first, without baton's frames and those that start a thread.
  std::vector<std::string> stack;
};

// `frames` are innermost first.
Place Locate(const std::vector<Frame>& frames);

// A function's name without its parameters.
std::string ShortName(std::string function);

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_FRAMES_H_
