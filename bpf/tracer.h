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
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bpf/recording.h"
#include "bpf/trace_types.h"

struct bpf_link;
struct ring_buffer;
struct trace_bpf;

namespace baton::trace {

class Tracer {
 public:
  using EventSink = std::function<void(const baton_event&)>;

  // Whether this process can trace. The error says what is missing.
  static absl::Status CheckAvailable();

  // Attaches to the kernel's tracepoints. With a `timeline`, Drain feeds it.
  static absl::StatusOr<std::unique_ptr<Tracer>> Load(pid_t pid,
                                                      EventSink timeline = {});

  // Detaches whatever is not pinned. The kernel takes a while for each probe.
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // Attaches to baton's probes in the first of the ELF `files` that has them.
  // If none has, that is no error.
  absl::Status AttachProbes(const std::vector<std::string>& files);

  // Names a fiber that started before the probes were attached. `tid` is in the
  // process's own pid namespace.
  void NameFiber(uint32_t tid, uint64_t fiber, std::string_view name);

  // Events count only between these calls, which may repeat. If the tracer is
  // pinned, Stop ends the timeline and nothing else.
  void Start();
  void Stop();

  // See pins.h.
  absl::Status Pin(const std::string& directory);

  // Empties the ring buffer, which holds about 200,000 events.
  void Drain();

  // After Stop.
  Recording Read() const;

 private:
  Tracer(pid_t pid, EventSink timeline);

  absl::Status LoadPrograms();
  absl::Status Calibrate();
  absl::Status AttachProbesIn(const std::string& file);

  const pid_t pid_;
  EventSink timeline_;
  trace_bpf* programs_ = nullptr;
  ring_buffer* ring_ = nullptr;
  std::vector<bpf_link*> probes_;
  bool pinned_ = false;
  uint64_t start_ns_ = 0;
  uint64_t duration_ns_ = 0;
};

}  // namespace baton::trace

#endif  // BATON_BPF_TRACER_H_
