// A plug-in with baton linked into it, for tools_test.cc to load and unload.

#include "baton/fiber.h"

// Leaves a fiber that goes on counting.
extern "C" [[gnu::visibility("default")]] void StartCounting(void (*count)()) {
  baton::Spawn([count] {
    while (baton::SleepFor(absl::Milliseconds(1))) count();
  }).Detach();
}
