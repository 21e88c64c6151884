// Writes events as they come, in the Trace Event format that Perfetto opens.
// Its first process has a track for each slot. The second has as many as there
// are fibers without a slot at one time.

#ifndef BATON_TOOLS_TRACE_TIMELINE_H_
#define BATON_TOOLS_TRACE_TIMELINE_H_

#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "bpf/trace_types.h"

namespace baton::trace {

class Timeline {
 public:
  // Up to about 350 MB, all of which a browser must load.
  static constexpr uint64_t kMaxEvents = 1'000'000;

  Timeline() = default;
  ~Timeline();
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  absl::Status Open(const std::string& path);
  void Add(baton_event event);
  absl::Status Close();

  // Events beyond kMaxEvents.
  uint64_t left_out() const { return left_out_; }

 private:
  struct Track {
    uint64_t free_from_ns = 0;  // Slices on a track must not overlap.
    uint64_t last_run_ns = 0;   // A moment inside the latest run.
  };

  // A track of the second process.
  struct Lane {
    uint64_t free_from_ns = 0;
    uint32_t tid = 0;  // Of the fiber that is on it now, if any.
  };

  Track& TrackOf(int slot);
  size_t LaneOf(const baton_event& event);
  void AddSlotless(const baton_event& event);
  void AddRun(const baton_event& event);
  void AddSteal(const baton_event& event);
  // `name` and `arguments` are JSON. Returns a moment inside the slice.
  uint64_t WriteSlice(int slot, uint64_t begin_ns, uint64_t end_ns,
                      const std::string& name, const std::string& arguments);
  void WriteArrow(const char* name, int from_slot, uint64_t from_ns,
                  int to_slot, uint64_t to_ns);

  std::string path_;
  std::FILE* file_ = nullptr;
  std::map<int, Track> tracks_;
  std::vector<Lane> lanes_;
  uint64_t origin_ns_ = 0;
  uint64_t events_ = 0;
  uint64_t left_out_ = 0;
  uint64_t arrows_ = 0;
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_TIMELINE_H_
