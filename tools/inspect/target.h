// Another process's scheduler, read from outside. Nothing that the process
// holds is trusted.

#ifndef BATON_TOOLS_INSPECT_TARGET_H_
#define BATON_TOOLS_INSPECT_TARGET_H_

#include <sys/types.h>

#include "absl/status/statusor.h"
#include "baton/stats.h"
#include "runtime/observe/dump.h"
#include "runtime/observe/layout.h"

namespace baton::inspect {

class Target {
 public:
  // The error tells a process that is absent from one that is out of bounds or
  // does not use baton.
  static absl::StatusOr<Target> Find(pid_t pid);

  absl::StatusOr<Stats> ReadStats() const;

  // Thread ids are those of the process's own pid namespace.
  absl::StatusOr<internal::Dump> ReadDump() const;

  // Changes them to those of the caller's.
  void TranslateThreadIds(internal::Dump& dump) const;

  // After that, asks the kernel which loose fibers sleep. The watchdog goes by
  // their CPU clocks, and so takes one that is kept off its CPU for blocked.
  void CheckLooseFibers(internal::Dump& dump) const;

 private:
  Target(pid_t pid, const internal::Layout& layout)
      : pid_(pid), layout_(layout) {}

  pid_t pid_;
  internal::Layout layout_;
};

}  // namespace baton::inspect

#endif  // BATON_TOOLS_INSPECT_TARGET_H_
