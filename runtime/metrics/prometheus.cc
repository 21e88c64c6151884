#include "runtime/metrics/prometheus.h"

#include <cstdint>
#include <map>
#include <span>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "baton/metrics.h"
#include "runtime/metrics/figures.h"
#include "runtime/task/service.h"

namespace baton::internal {
namespace {

// Not by printf, whose decimal point depends on the locale.
std::string Seconds(absl::Duration time) {
  const int64_t whole = absl::IDivDuration(time, absl::Seconds(1), &time);
  return absl::StrCat(
      whole, ".", absl::Dec(absl::ToInt64Nanoseconds(time), absl::kZeroPad9));
}

// The length of the well-formed UTF-8 character that `text` begins with, or 0.
size_t CharacterSize(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return 1;
  const size_t size = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  if (first < 0xc2 || first > 0xf4 || text.size() < size) return 0;
  uint32_t code = first & (0x7f >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const uint32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code >= least && code <= 0x10ffff && !surrogate ? size : 0;
}

// A scrape fails as a whole if one label is not UTF-8. So stray bytes become
// U+FFFD, as do the control characters that the format cannot escape.
std::string NameLabel(std::string_view name) {
  std::string label = "name=\"";
  while (!name.empty()) {
    const size_t size = CharacterSize(name);
    const std::string_view one = name.substr(0, size != 0 ? size : 1);
    name.remove_prefix(one.size());
    if (one == "\n") {
      label += "\\n";
    } else if (size == 0 || one < " " || (one >= "\x7f" && one < "\xc2\xa0")) {
      label += "\xef\xbf\xbd";
    } else {
      if (one == "\"" || one == "\\") label += '\\';
      label += one;
    }
  }
  return label + '"';
}

// One metric, whose samples must be written together.
class Family {
 public:
  Family(std::string& out, const std::string& name, const char* type,
         const char* meaning)
      : out_(out), name_("baton_" + name) {
    absl::StrAppend(&out_, "# HELP ", name_, " ", meaning, "\n# TYPE ", name_,
                    " ", type, "\n");
  }

  void Add(const std::string& labels, const absl::AlphaNum& value,
           const char* suffix = "") {
    absl::StrAppend(&out_, name_, suffix,
                    labels.empty() ? "" : "{" + labels + "}", " ", value, "\n");
  }

  void AddHistogram(const std::string& labels,
                    const QueueWaitHistogram& waits) {
    uint64_t so_far = 0;
    for (size_t i = 0; i < waits.counts.size(); ++i) {
      so_far += waits.counts[i];
      const std::string bound =
          i + 1 == waits.counts.size()
              ? "+Inf"
              : Seconds(absl::Nanoseconds(int64_t{1} << i));
      Add(absl::StrCat(labels, labels.empty() ? "" : ",", "le=\"", bound, "\""),
          so_far, "_bucket");
    }
    Add(labels, Seconds(waits.sum), "_sum");
    Add(labels, so_far, "_count");
  }

 private:
  std::string& out_;
  const std::string name_;
};

// Of all the services of one kind and name.
struct Totals : MeterReading {
  uint64_t queued = 0;
  uint64_t running = 0;
  uint64_t accepted = 0;
  uint64_t refused = 0;
  uint64_t connections = 0;
};

struct ServiceFigure {
  const char* name;
  const char* type;
  uint64_t Totals::*value;
  const char* meaning;
};

constexpr ServiceFigure kExecutorFigures[] = {
    {"queued", "gauge", &Totals::queued, "tasks accepted and not yet started"},
    {"running", "gauge", &Totals::running, "tasks started and unfinished"},
    {"accepted_total", "counter", &Totals::accepted, "tasks accepted"},
    {"refused_total", "counter", &Totals::refused, "tasks refused"},
    {"overloaded_total", "counter", &Totals::overloaded,
     "tasks that started late under overload"},
};

constexpr ServiceFigure kServeFigures[] = {
    {"connections", "gauge", &Totals::connections, "open connections"},
    {"queued", "gauge", &Totals::queued, "handlers that wait to start"},
    {"running", "gauge", &Totals::running, "handlers started and unfinished"},
    {"runs_total", "counter", &Totals::accepted, "runs of handlers queued"},
    {"overloaded_total", "counter", &Totals::overloaded,
     "handlers that started late under overload"},
};

void AppendServices(std::string& out, Service::Kind kind,
                    const std::string& prefix,
                    std::span<const ServiceFigure> figures) {
  std::map<std::string, Totals> by_label;
  ForEachService([&](const Service& service) {
    if (service.kind != kind || service.name.empty()) return;
    Totals& totals = by_label[NameLabel(service.name)];
    service.meter.AddTo(totals);
    const Census census = TakeCensus(service.group);
    totals.queued += census.queued;
    totals.running += census.running;
    totals.accepted += census.accepted;
    totals.refused += service.refused.load(std::memory_order_relaxed);
    totals.connections += service.connections.load(std::memory_order_relaxed);
  });
  if (by_label.empty()) return;
  for (const ServiceFigure& figure : figures) {
    Family family(out, prefix + figure.name, figure.type, figure.meaning);
    for (const auto& [label, totals] : by_label)
      family.Add(label, totals.*figure.value);
  }
  Family waits(out, prefix + "queue_wait_seconds", "histogram",
               "time from arrival to start");
  for (const auto& [label, totals] : by_label)
    waits.AddHistogram(label, totals.waits);
}

}  // namespace

std::string StatsPrometheus(const Stats& stats) {
  std::string out;
  for (const Figure& gauge : kGauges) {
    Family(out, gauge.name, "gauge", gauge.meaning).Add("", stats.*gauge.value);
  }
  Family fibers(out, "fibers", "gauge", "unfinished fibers, by state");
  for (const Figure& state : kFibers) {
    fibers.Add(absl::StrCat("state=\"", state.name, "\""), stats.*state.value);
  }
  for (const Figure& total : kTotals) {
    Family(out, absl::StrCat(total.name, "_total"), "counter", total.meaning)
        .Add("", stats.*total.value);
  }
  Family(out, "spin_seconds_total", "counter", kSpinMeaning)
      .Add("", Seconds(stats.spin_time));
  Family(out, "queue_wait_seconds", "histogram",
         "time from runnable to running, for one wait in 64")
      .AddHistogram("", stats.queue_wait);
  return out;
}

std::string CollectMetrics() {
  std::string out = StatsPrometheus(GetStats());
  AppendServices(out, Service::Kind::kExecutor, "executor_", kExecutorFigures);
  AppendServices(out, Service::Kind::kServe, "serve_", kServeFigures);
  return out;
}

}  // namespace baton::internal
