#include "tools/trace/timeline.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bpf/recording.h"
#include "kernel_shim/clock.h"
#include "nlohmann/json.hpp"
#include "runtime/observe/names.h"

namespace baton::trace {
namespace {

// The traced process chooses the numbers, and each makes a track.
constexpr int kMaxSlots = 1024;

bool IsSlot(int slot) { return slot >= 0 && slot < kMaxSlots; }

// Viewers give thread 0 a meaning of its own.
int TrackId(int slot) { return slot + 1; }

// Viewers hold times as floating-point microseconds. Slices are this far apart
// and at least this long, so that rounding cannot make them overlap or vanish.
constexpr uint64_t kGrainNs = 10;

std::string Microseconds(uint64_t ns) {
  return absl::StrFormat("%d.%03d", ns / 1000, ns % 1000);
}

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false,
                                   nlohmann::json::error_handler_t::replace);
}

std::string NameOf(const baton_event& event) {
  return event.name[0] == 0 ? "fiber" : StoredName(event.name);
}

std::string HowItEnded(const baton_event& run) {
  switch (run.kind) {
    case BATON_RUN_WAITED:
      return absl::StrCat("waited: ", internal::WaitReasonName(run.detail));
    case BATON_RUN_RELEASED:
      return "gave up the slot";
    case BATON_RUN_PREEMPTED:
      return "preempted";
    case BATON_RUN_RETAKEN:
      if (run.detail == BATON_HOLDER_BLOCKED) return "blocked; slot retaken";
      return run.detail == BATON_HOLDER_OVERRAN ? "overran; slot retaken"
                                                : "displaced; slot retaken";
    default:
      return "finished";
  }
}

}  // namespace

Timeline::~Timeline() { Close().IgnoreError(); }

absl::Status Timeline::Open(const std::string& path) {
  path_ = path;
  origin_ns_ = kernel::Now();
  file_ = std::fopen(path.c_str(), "we");
  if (file_ == nullptr)
    return absl::ErrnoToStatus(errno, "cannot write " + path);
  std::fputs(
      R"({"displayTimeUnit":"ns","otherData":{"version":1},"traceEvents":[)"
      "\n"
      R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"baton"}},)"
      "\n"
      R"({"ph":"M","pid":2,"name":"process_name",)"
      R"("args":{"name":"without a slot"}})",
      file_);
  return absl::OkStatus();
}

absl::Status Timeline::Close() {
  if (file_ == nullptr) return absl::OkStatus();
  std::fputs("\n]}\n", file_);
  const bool failed = std::ferror(file_) != 0;
  if (std::fclose(std::exchange(file_, nullptr)) != 0 || failed) {
    return absl::ErrnoToStatus(errno != 0 ? errno : EIO,
                               "cannot write " + path_);
  }
  return absl::OkStatus();
}

void Timeline::Add(baton_event event) {
  if (!IsSlot(event.slot)) return;
  event.begin_ns -= std::min<uint64_t>(event.begin_ns, origin_ns_);
  event.end_ns -= std::min<uint64_t>(event.end_ns, origin_ns_);
  if (++events_ > kMaxEvents) {
    ++left_out_;
  } else if (event.kind == BATON_STOLE) {
    AddSteal(event);
  } else if (event.kind == BATON_SPUN) {
    WriteSlice(event.slot, event.begin_ns, event.end_ns, R"("[spin]")", "{}");
  } else if (event.kind >= BATON_SLOTLESS_ON_CPU) {
    AddSlotless(event);
  } else {
    AddRun(event);
  }
}

Timeline::Track& Timeline::TrackOf(int slot) {
  const auto [track, is_new] = tracks_.try_emplace(slot);
  if (is_new) {
    absl::FPrintF(file_,
                  ",\n"
                  R"({"ph":"M","pid":1,"tid":%d,"name":"thread_name",)"
                  R"("args":{"name":"slot %d"}})",
                  TrackId(slot), slot);
  }
  return track->second;
}

void Timeline::AddRun(const baton_event& event) {
  Track& track = TrackOf(event.slot);
  const uint64_t inside_ns = WriteSlice(
      event.slot, event.begin_ns, event.end_ns, JsonString(NameOf(event)),
      absl::StrFormat(R"({"fiber":%d,"tid":%d,"then":"%s","queued_ns":%d})",
                      event.fiber, event.tid, HowItEnded(event),
                      event.queued_ns));
  if (event.handed != 0 && track.last_run_ns != 0) {
    WriteArrow("handoff", event.slot, track.last_run_ns, event.slot, inside_ns);
  }
  track.last_run_ns = inside_ns;
}

size_t Timeline::LaneOf(const baton_event& event) {
  auto lane = std::ranges::find(lanes_, event.tid, &Lane::tid);
  if (lane == lanes_.end()) {
    lane = std::ranges::find_if(lanes_, [&](const Lane& one) {
      return one.tid == 0 && one.free_from_ns <= event.begin_ns;
    });
  }
  if (lane != lanes_.end()) return lane - lanes_.begin();
  lanes_.emplace_back();
  absl::FPrintF(file_,
                ",\n"
                R"({"ph":"M","pid":2,"tid":%d,"name":"thread_name",)"
                R"("args":{"name":"loose %03d"}})",
                kMaxSlots + lanes_.size(), lanes_.size());
  return lanes_.size() - 1;
}

void Timeline::AddSlotless(const baton_event& event) {
  // With the viewer's own names for the colours of threads' states.
  static constexpr struct {
    const char *suffix, *state, *colour;
  } kLooks[] = {{"", "on CPU", "running"},
                {" [runnable]", "runnable", "runnable"},
                {" [blocked]", "blocked", "iowait"}};
  const auto& look =
      kLooks[std::min<size_t>(event.kind - BATON_SLOTLESS_ON_CPU, 2)];
  const size_t index = LaneOf(event);
  Lane& lane = lanes_[index];
  const uint64_t begin_ns =
      std::max<uint64_t>(event.begin_ns, lane.free_from_ns);
  const uint64_t end_ns = std::max<uint64_t>(event.end_ns, begin_ns + kGrainNs);
  lane = {end_ns + kGrainNs, event.detail != 0 ? 0 : event.tid};
  absl::FPrintF(file_,
                ",\n"
                R"({"ph":"X","pid":2,"tid":%d,"ts":%s,"dur":%s,"name":%s,)"
                R"("cname":"thread_state_%s",)"
                R"("args":{"fiber":%d,"tid":%d,"state":"%s"}})",
                kMaxSlots + index + 1, Microseconds(begin_ns),
                Microseconds(end_ns - begin_ns),
                JsonString(NameOf(event) + look.suffix), look.colour,
                event.fiber, event.tid, look.state);
}

void Timeline::AddSteal(const baton_event& event) {
  const int victim = event.detail;
  if (!IsSlot(victim)) return;
  // An arrow needs a slice at each end. These are so short that they nest
  // in whatever else is there.
  const uint64_t at = event.begin_ns;
  for (const auto& [slot, name] :
       {std::pair(victim, "[stolen]"), std::pair(event.slot, "[steal]")}) {
    TrackOf(slot);
    absl::FPrintF(file_,
                  ",\n"
                  R"({"ph":"X","pid":1,"tid":%d,"ts":%s,"dur":%s,)"
                  R"("name":"%s","args":{"fibers":%d,"first":%d}})",
                  TrackId(slot), Microseconds(at), Microseconds(kGrainNs), name,
                  event.stolen, event.fiber);
  }
  WriteArrow("steal", victim, at + kGrainNs / 2, event.slot, at + kGrainNs / 2);
}

uint64_t Timeline::WriteSlice(int slot, uint64_t begin_ns, uint64_t end_ns,
                              const std::string& name,
                              const std::string& arguments) {
  Track& track = TrackOf(slot);
  begin_ns = std::max(begin_ns, track.free_from_ns);
  end_ns = std::max(end_ns, begin_ns + kGrainNs);
  track.free_from_ns = end_ns + kGrainNs;
  absl::FPrintF(
      file_,
      ",\n"
      R"({"ph":"X","pid":1,"tid":%d,"ts":%s,"dur":%s,"name":%s,"args":%s})",
      TrackId(slot), Microseconds(begin_ns), Microseconds(end_ns - begin_ns),
      name, arguments);
  return begin_ns + kGrainNs / 2;
}

void Timeline::WriteArrow(const char* name, int from_slot, uint64_t from_ns,
                          int to_slot, uint64_t to_ns) {
  ++arrows_;
  const auto write_end = [&](const char* phase, int slot, uint64_t ns) {
    absl::FPrintF(file_,
                  ",\n"
                  R"({"ph":"%s","bp":"e","pid":1,"tid":%d,"ts":%s,"id":%d,)"
                  R"("cat":"baton","name":"%s"})",
                  phase, TrackId(slot), Microseconds(ns), arrows_, name);
  };
  write_end("s", from_slot, from_ns);
  write_end("f", to_slot, to_ns);
}

}  // namespace baton::trace
