// Loads the BPF programs for one process, and reads what they gather.
//
//   auto tracer = Tracer::Load(pid);
//   (*tracer)->AttachProbes(files_that_the_process_maps);
//   (*tracer)->Start();
//   ...
//   (*tracer)->Stop();
//   Recording recording = (*tracer)->Read();

#ifndef BATON_BPF_TRACER_H_
#define BATON_BPF_TRACER_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bpf/recording.h"
#include "bpf/trace_types.h"

struct bpf_link;
struct bpf_program;
struct ring_buffer;
struct trace_bpf;

namespace baton::trace {

class Tracer {
 public:
  struct Options {
    // Drain feeds these.
    std::function<void(const baton_event&)> timeline;
    std::function<void(const baton_step&)> steps;
    // Leaves out the probes `spawn` and `end`, if the process has `run`. That
    // saves two of a short fiber's three traps. The caller must then count
    // spawns, and call AddStartedFibers. Not with `steps`.
    bool lean;
    bool will_pin;
  };

  // Whether this process can trace. The error says what is missing.
  static absl::Status CheckAvailable();

  // Attaches to the kernel's tracepoints.
  static absl::StatusOr<std::unique_ptr<Tracer>> Load(pid_t pid,
                                                      Options options = {});

  // Detaches whatever is not pinned. The kernel takes a while for each probe.
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // Attaches to baton's probes in the first of the ELF `files` that has them.
  // If none has, that is no error.
  absl::Status AttachProbes(const std::vector<std::string>& files);

  // Tells of the fibers that have threads, by their tids in the process's own
  // pid namespace. Look at the process after Start, and call this once.
  void AddStartedFibers(
      const std::vector<std::pair<uint32_t, baton_started>>& fibers);

  // Events count only between these calls, which may repeat. If the tracer is
  // pinned, Stop ends the ring buffers and nothing else.
  void Start();
  void Stop();

  // See pins.h.
  absl::Status Pin(const std::string& directory);

  // Empties the ring buffers, which hold about 200,000 events and 500,000
  // steps.
  void Drain();

  // Null if there is none. Only the latest 1,024 are kept.
  std::unique_ptr<baton_snapshot> Snapshot(const baton_stack& stack) const;

  // After Stop.
  Recording Read() const;

 private:
  Tracer(pid_t pid, Options options);

  absl::Status LoadPrograms();
  absl::Status MapRingBuffers();
  absl::Status Calibrate();
  // False if the file has no such probe.
  absl::StatusOr<bool> Attach(bpf_program* program, const std::string& file);
  absl::Status AttachProbesIn(const std::string& file);

  const pid_t pid_;
  Options options_;
  trace_bpf* programs_ = nullptr;
  std::vector<ring_buffer*> rings_;
  std::vector<bpf_link*> probes_;
  bool pinned_ = false;
  uint64_t start_ns_ = 0;
  uint64_t duration_ns_ = 0;
};

}  // namespace baton::trace

#endif  // BATON_BPF_TRACER_H_
