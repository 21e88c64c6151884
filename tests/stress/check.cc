#include "tests/stress/check.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
#include "runtime/observe/dump.h"

namespace baton::stress {
namespace {

std::mutex report_mutex;
std::string run_description;  // Guarded by report_mutex.

void CheckErrnoSurvives(Random& random) {
  const int value = random.Between(1000, 2000);
  errno = value;
  if (random.OneIn(8)) {
    Burn(random.Micros(600));
  } else if (random.OneIn(2)) {
    baton::SleepFor(random.Micros(100));
  } else {
    Yield();
  }
  STRESS_CHECK(*static_cast<volatile int*>(&errno) == value);
}

void YieldUnderForeignLock() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Yield();
}

}  // namespace

void SetRunDescription(const std::string& description) {
  const std::lock_guard lock(report_mutex);
  run_description = description;
}

void Fail(const std::string& what) {
  report_mutex.lock();  // For good: one report is enough.
  std::fprintf(stderr, "FAILED: %s\n%s\n", what.c_str(),
               run_description.c_str());
  alarm(10);  // The dump allocates, and a stuck fiber may hold malloc's lock.
  std::fputs(internal::DumpFibers().c_str(), stderr);
  std::abort();
}

void FailAt(const char* file, int line, const std::string& what) {
  Fail(absl::StrCat(file, ":", line, ": ", what));
}

Ledger::~Ledger() {
  for (int entry = 0; entry < size(); ++entry) {
    if (!marks_[entry].load(std::memory_order_relaxed)) {
      Fail(absl::StrCat(name_, " ", entry, " of ", size(), " was lost"));
    }
  }
}

void Ledger::Mark(int entry) {
  STRESS_CHECK(entry >= 0 && entry < size());
  if (marks_[entry].exchange(true, std::memory_order_relaxed)) {
    Fail(absl::StrCat(name_, " ", entry, " of ", size(), " came twice"));
  }
}

void Burn(absl::Duration duration) {
  const auto end =
      std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(duration);
  while (std::chrono::steady_clock::now() < end) {
  }
}

void Block(absl::Duration duration) {
  const timespec span = absl::ToTimespec(duration);
  nanosleep(&span, nullptr);
}

void Disturb(Random& random) {
  if (!random.OneIn(6)) return;
  thread_local uint64_t owner;
  const uint64_t token = owner = random.Next();
  switch (random.Below(10)) {
    case 0:
      Checkpoint();
      break;
    case 1:
      Block(random.Micros(200));
      break;
    case 2: {
      const BlockingRegion region;
      if (random.OneIn(2)) Block(random.Micros(100));
      if (random.OneIn(4)) CheckErrnoSurvives(random);
      break;
    }
    case 3: {
      const NoPreempt no_preempt;
      Burn(random.Micros(100));
      if (random.OneIn(4)) CheckErrnoSurvives(random);
      break;
    }
    case 4:
      YieldUnderForeignLock();
      break;
    case 5:  // Too large for malloc's thread cache, so it takes the arena lock.
      for (int i = 0; i < 50; ++i) {
        void* volatile block = std::malloc(random.Between(2000, 20000));
        std::free(block);
      }
      break;
    default:
      CheckErrnoSurvives(random);
  }
  STRESS_CHECK(owner == token);
}

}  // namespace baton::stress
