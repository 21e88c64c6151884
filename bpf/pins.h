// Keeps a tracer in the kernel after its process has gone, as files in a BPF
// file system: DIR/progs/NAME, DIR/maps/NAME and DIR/links/NAME_SITE.

#ifndef BATON_BPF_PINS_H_
#define BATON_BPF_PINS_H_

#include <string>

#include "absl/status/status.h"

struct bpf_object;

namespace baton::trace {

// Whether Pin could use `directory`: it is in a BPF file system, and is empty
// or does not exist yet.
absl::Status CheckPinDirectory(const std::string& directory);

// Pins the programs of `object` that are attached, their links, and its maps.
// After a failure nothing stays pinned.
absl::Status Pin(const bpf_object& object, const std::string& directory);

// Removes what Pin made, which detaches the programs. Refuses a directory that
// holds anything else.
absl::Status Unpin(const std::string& directory);

}  // namespace baton::trace

#endif  // BATON_BPF_PINS_H_
