#include "tools/trace/frames.h"

#include <optional>
#include <string_view>
#include <utility>

namespace baton::trace {
namespace {

// 1 if `c` opens a bracket, and -1 if it closes one.
int Nesting(char c) {
  return c == '<' || c == '(' || c == '{'   ? 1
         : c == '>' || c == ')' || c == '}' ? -1
                                            : 0;
}

// A template's name begins with its return type.
std::string_view WithoutReturnType(std::string_view function) {
  size_t begin = 0;
  int depth = 0;
  for (size_t at = 0; at < function.size(); ++at) {
    const std::string_view rest = function.substr(at);
    if (depth == 0 && (rest.starts_with("operator") ||
                       (rest[0] == '(' && !rest.starts_with("(anonymous")))) {
      break;
    }
    depth += Nesting(rest[0]);
    if (depth == 0 && rest[0] == ' ') begin = at + 1;
  }
  return function.substr(begin);
}

bool IsBatons(std::string_view name) {
  // The example server and the benchmarks are programs like any other.
  return name.starts_with("baton::") && !name.starts_with("baton::serve::") &&
         !name.starts_with("baton::bench::");
}

bool IsPlumbing(std::string_view name) {
  return IsBatons(name) || name.starts_with("std::") ||
         name.starts_with("absl::") || name.starts_with("__gnu_cxx::") ||
         name == "_start";
}

// A lambda is often inlined into the template that calls it, whose arguments
// then name it. Empty if they name none of the program's.
std::string_view OwnLambdaIn(std::string_view function) {
  for (size_t at = function.find("{lambda"); at != function.npos;
       at = function.find("{lambda", at + 1)) {
    size_t begin = at;
    for (int depth = 0; begin > 0; --begin) {
      const char c = function[begin - 1];
      depth -= Nesting(c);
      if (depth < 0 || (depth == 0 && c == ',')) break;
    }
    size_t end = at;
    for (int depth = 0; end < function.size(); ++end) {
      depth += Nesting(function[end]);
      if (depth < 0 || (depth == 0 && function[end] == ',')) break;
    }
    begin = function.find_first_not_of(' ', begin);
    end = function.rfind('}', end) + 1;
    const std::string_view lambda = function.substr(begin, end - begin);
    if (begin != 0 && !IsPlumbing(WithoutReturnType(lambda))) return lambda;
  }
  return {};
}

// Empty if the frame is not the program's.
std::string_view OwnFunction(const Frame& frame) {
  if (frame.in_library) return {};
  const std::string_view name = WithoutReturnType(frame.function);
  if (!IsPlumbing(name)) return frame.function;
  // Other templates, such as Spawn and std::sort, only take a lambda.
  const bool calls_it = name.starts_with("baton::internal::TaskLayout<") ||
                        name.starts_with("std::_Function_handler<") ||
                        name.starts_with("std::thread::_State_impl<") ||
                        name.find("Invoker<") != name.npos ||
                        name.find("InvokeObject<") != name.npos;
  return calls_it ? OwnLambdaIn(name) : std::string_view();
}

}  // namespace

Place Locate(const std::vector<Frame>& frames) {
  Place place;
  size_t own_depth = 0;  // Up to the outermost function of the program's.
  std::optional<std::vector<std::string>> innermost;  // Inside baton's frames.
  for (const Frame& frame : frames) {
    if (const std::string_view own = OwnFunction(frame); !own.empty()) {
      if (place.function.empty()) {
        place.function = own;
        if (!place.stack.empty()) place.call = place.stack.back();
      }
      place.stack.emplace_back(own);
      own_depth = place.stack.size();
    } else if (!IsBatons(WithoutReturnType(frame.function))) {
      place.stack.push_back(frame.function);
    } else if (place.function.empty()) {
      // Whatever baton called is baton's too.
      if (!innermost) innermost = place.stack;
      place.stack.clear();
    }
  }
  if (own_depth != 0) {
    place.stack.resize(own_depth);
  } else if (innermost) {
    place.stack = *std::move(innermost);
  }
  return place;
}

std::string ShortName(std::string function) {
  const size_t close = function.rfind(')');
  if (close == function.npos ||
      function.find_first_of(":}", close) != function.npos) {
    return function;
  }
  int depth = 0;
  for (size_t at = close; at <= close; --at) {
    depth += function[at] == ')' ? 1 : function[at] == '(' ? -1 : 0;
    if (depth == 0) return function.substr(0, at);
  }
  return function;
}

}  // namespace baton::trace
