// Timing a fiber's wait would add a third to the cost of a spawn, and must
// begin before anybody asks for it. So each function that can ask is a template
// which refers to `asked`. Only a program that contains a call has that
// variable, whose initialiser turns the timing on before main.

#ifndef BATON_INTERNAL_TIMING_H_
#define BATON_INTERNAL_TIMING_H_

#include <cstdint>

#include "baton/internal/export.h"

namespace baton::internal {

enum Question : uint8_t {
  kQueueWait = 1,   // Times every fiber.
  kOverloaded = 2,  // Times the handlers of a Serve that has a queue_target.
  kQueueStats = 4,  // Times every Executor's tasks.
  kMetrics = 8,     // Times the work of each named Executor and Serve.
};

BATON_API bool Ask(Question question) noexcept;

template <Question kQuestion, class Caller>
inline const bool asked = Ask(kQuestion);

// `Caller` is a parameter of the calling template.
template <Question kQuestion, class Caller>
void MayAsk() {
  [[maybe_unused]] const bool* const used = &asked<kQuestion, Caller>;
}

}  // namespace baton::internal

#endif  // BATON_INTERNAL_TIMING_H_
