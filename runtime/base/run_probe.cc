#include "runtime/base/run_probe.h"

#include <cstring>

// NOLINTNEXTLINE(bugprone-reserved-identifier): sdt.h chose the name.
#define _SDT_HAS_SEMAPHORES 1
#include "runtime/base/probes.h"
#include "runtime/base/run_record.h"

// The kernel finds it by its offset in the file, so it must not be in .bss.
[[gnu::section(".probes")]] volatile uint16_t baton_run_semaphore = 0;

namespace baton::internal {

void FireRunProbe(const Job& job, int slot, int flags, Priority priority,
                  const void* ended_at) {
  baton_run_record record = {
      .fiber = job.id,
      .spawned_ns = static_cast<uint64_t>(job.queue_time),
      .end_stamp = reinterpret_cast<uintptr_t>(ended_at),
      .slot = slot,
      .flags = static_cast<uint16_t>(flags),
      .priority = static_cast<uint16_t>(priority)};
  if (job.name != nullptr)
    std::strncpy(record.name, job.name, sizeof(record.name) - 1);
  // The probe does not tell the compiler that memory is read.
  asm volatile("" : : "m"(record));
  BATON_PROBE(run, &record);
  asm volatile("" : : "m"(record));
}

}  // namespace baton::internal
