#include "tools/trace/report.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "tools/cli/terminal.h"

namespace baton::trace {
namespace {

struct MetricInfo {
  baton_metric metric;
  const char* key;
  const char* label;
  bool needs_probes;
  bool drawn;  // Whether the text has a bar chart of it.
};

constexpr MetricInfo kMetrics[] = {
    {BATON_HANDOFF, "handoff", "handoff", true, true},
    {BATON_HANDOFF_WAKE, "handoff_wake", "  wake call", true, false},
    {BATON_HANDOFF_SWITCH, "handoff_switch", "  until the switch", true, false},
    {BATON_HANDOFF_RETURN, "handoff_return", "  return to user", true, false},
    {BATON_HANDOFF_PROBED, "handoff_probed", "handoff with probes", true,
     false},
    {BATON_QUEUE_WAIT, "queue_wait", "run-queue wait", true, true},
    {BATON_ON_CPU, "on_cpu", "fiber on CPU", true, true},
    {BATON_BLOCKED, "blocked", "unannounced block", true, true},
    {BATON_SPIN, "spin", "spin", true, false},
    {BATON_KERNEL_WAKE, "kernel_wake", "kernel wake-up", false, false},
    {BATON_KERNEL_WAKE_TO_RUN, "kernel_wake_to_run", "wake-up to switch", false,
     true},
    {BATON_KERNEL_SWITCH, "kernel_switch", "switch to user", false, true},
    {BATON_THREAD_ON_CPU, "thread_on_cpu", "thread on CPU", false, true},
};
static_assert(std::size(kMetrics) == BATON_METRICS);

constexpr std::pair<const char*, __u64 baton_counts::*> kCounts[] = {
    {"spawns", &baton_counts::spawns},
    {"starts", &baton_counts::starts},
    {"ends", &baton_counts::ends},
    {"waits", &baton_counts::waits},
    {"steals", &baton_counts::steals},
    {"preemptions", &baton_counts::preemptions},
    {"retakes", &baton_counts::retakes},
    {"handoffs", &baton_counts::handoffs},
    {"handoffs_same_cpu", &baton_counts::handoffs_same_cpu},
    {"handoffs_interrupted", &baton_counts::handoffs_interrupted},
    {"handoffs_cross_cpu", &baton_counts::handoffs_cross_cpu},
    {"voluntary_switches", &baton_counts::voluntary_switches},
    {"involuntary_switches", &baton_counts::involuntary_switches},
    {"wakeups_same_cpu", &baton_counts::wakeups_same_cpu},
    {"wakeups_cross_cpu", &baton_counts::wakeups_cross_cpu},
};

constexpr int kBarWidth = 40;
constexpr size_t kMaxBars = 16;
constexpr int kFindingsShown = 3;
constexpr size_t kFramesShown = 5;
constexpr size_t kFrameWidth = 90;

// Three significant digits.
std::string FormatNs(uint64_t ns) {
  if (ns < 1000) return absl::StrCat(ns, " ns");
  double value = static_cast<double>(ns) / 1000;
  const char* const units[] = {"us", "ms", "s"};
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < std::size(units); ++unit) value /= 1000;
  const int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return absl::StrFormat("%.*f %s", decimals, value, units[unit]);
}

void AppendCounts(const Recording& recording, std::string& out) {
  const baton_counts& n = recording.counts;
  if (recording.has_probes) {
    absl::StrAppendFormat(
        &out,
        "Fibers    %d spawned, %d ended, %d waits, %d stolen, %d preempted, %d "
        "slots retaken\n"
        "Handoffs  %d: %d direct, %d with another task in between, %d across "
        "CPUs\n",
        n.spawns, n.ends, n.waits, n.steals, n.preemptions, n.retakes,
        n.handoffs, n.handoffs_same_cpu, n.handoffs_interrupted,
        n.handoffs_cross_cpu);
  }
  absl::StrAppendFormat(
      &out,
      "Kernel    %d voluntary and %d involuntary switches; %d wake-ups, %d "
      "across CPUs\n"
      "Tracing   %.1f%% of a CPU; %d events dropped",
      n.voluntary_switches, n.involuntary_switches,
      n.wakeups_same_cpu + n.wakeups_cross_cpu, n.wakeups_cross_cpu,
      100 * static_cast<double>(n.tracing_ns) /
          static_cast<double>(std::max<uint64_t>(recording.duration_ns, 1)),
      n.dropped);
  if (recording.has_probes) {
    absl::StrAppendFormat(&out, "; %d probe hits, each a trap of %s",
                          n.probe_hits, FormatNs(recording.trap_ns));
  }
  out += '\n';
}

void AppendPercentiles(const Recording& recording, std::string& out) {
  constexpr char kRow[] = "%-20s %9s %8s %8s %8s %8s %8s %8s\n";
  out += '\n';
  absl::StrAppendFormat(&out, kRow, "", "count", "mean", "p50", "p90", "p99",
                        "p99.9", "max");
  for (const MetricInfo& info : kMetrics) {
    const Histogram& histogram = recording.histograms[info.metric];
    const baton_tally total = histogram.Total();
    if (total.count == 0) continue;
    absl::StrAppendFormat(&out, kRow, info.label, absl::StrCat(total.count),
                          FormatNs(total.total_ns / total.count),
                          FormatNs(histogram.PercentileNs(0.5)),
                          FormatNs(histogram.PercentileNs(0.9)),
                          FormatNs(histogram.PercentileNs(0.99)),
                          FormatNs(histogram.PercentileNs(0.999)),
                          FormatNs(total.longest_ns));
  }
}

// Counts by lower bound, with 2^bits rows to each power of two.
std::map<uint64_t, uint64_t> Coarsen(const Histogram& histogram, int bits) {
  std::map<uint64_t, uint64_t> rows;
  for (const Histogram::Bucket& bucket : histogram.buckets) {
    const int cut = std::max(
        static_cast<int>(std::bit_width(bucket.from_ns)) - 1 - bits, 0);
    rows[bucket.from_ns >> cut << cut] += bucket.tally.count;
  }
  return rows;
}

// As fine as fits; and a handoff's at least fine enough to tell 2.5 from 3.5
// us.
void AppendBars(const MetricInfo& info, const Histogram& histogram,
                std::string& out) {
  const int least_bits = info.metric == BATON_HANDOFF ? 1 : 0;
  int bits = BATON_BUCKET_BITS;
  while (bits > least_bits && Coarsen(histogram, bits).size() > kMaxBars)
    --bits;
  const std::map<uint64_t, uint64_t> rows = Coarsen(histogram, bits);
  uint64_t tallest = 1;
  for (const auto& [from_ns, count] : rows) tallest = std::max(tallest, count);

  absl::StrAppend(&out, "\n", info.label, "\n");
  for (const auto& [from_ns, count] : rows) {
    const uint64_t width =
        std::max<uint64_t>(std::bit_floor(from_ns) >> bits, 1);
    absl::StrAppendFormat(
        &out, "  %8s - %8s %9d %s\n", FormatNs(from_ns),
        FormatNs(from_ns + width), count,
        std::string((count * kBarWidth + tallest - 1) / tallest, '#'));
  }
}

// A function's name without its parameters, and short enough for a line.
std::string ShortName(std::string name) {
  int open = 0;
  for (size_t at = name.rfind(')'); at < name.size(); --at) {
    open += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (open == 0) {
      name.resize(at);
      break;
    }
  }
  if (name.size() > kFrameWidth) name.replace(kFrameWidth, name.npos, "...");
  return name;
}

void AppendFindings(const std::vector<Finding>& findings, baton_offence offence,
                    const char* heading, std::string& out) {
  int shown = 0;
  for (const Finding& finding : findings) {
    if (finding.offence != offence) continue;
    if (shown == 0) absl::StrAppend(&out, "\n", heading, "\n");
    if (++shown > kFindingsShown) {
      out += "  (--json has the rest)\n";
      return;
    }
    absl::StrAppendFormat(
        &out, "  total %s, count %d, longest %s: %s\n",
        FormatNs(finding.tally.total_ns), finding.tally.count,
        FormatNs(finding.tally.longest_ns),
        finding.fiber_name.empty()
            ? "unnamed fibers"
            : '"' + cli::EscapeForTerminal(finding.fiber_name) + '"');
    for (size_t i = 0; i < std::min(finding.stack.size(), kFramesShown); ++i) {
      absl::StrAppend(&out, "      ",
                      cli::EscapeForTerminal(ShortName(finding.stack[i])),
                      "\n");
    }
  }
}

using Json = nlohmann::ordered_json;

Json TallyJson(const baton_tally& tally) {
  return {{"count", tally.count},
          {"total_ns", tally.total_ns},
          {"longest_ns", tally.longest_ns}};
}

Json HistogramJson(const Histogram& histogram) {
  Json json = TallyJson(histogram.Total());
  json["p50_ns"] = histogram.PercentileNs(0.5);
  json["p90_ns"] = histogram.PercentileNs(0.9);
  json["p99_ns"] = histogram.PercentileNs(0.99);
  json["p999_ns"] = histogram.PercentileNs(0.999);
  Json& buckets = json["buckets"] = Json::array();
  for (const Histogram::Bucket& bucket : histogram.buckets) {
    buckets.push_back({{"from_ns", bucket.from_ns},
                       {"below_ns", bucket.below_ns},
                       {"count", bucket.tally.count}});
  }
  return json;
}

}  // namespace

std::vector<Finding> MergeCulprits(
    const std::vector<Culprit>& culprits,
    absl::FunctionRef<std::vector<std::string>(const Culprit&)> backtrace) {
  std::map<std::tuple<baton_offence, std::string, std::vector<std::string>>,
           baton_tally>
      merged;
  for (const Culprit& culprit : culprits) {
    Accumulate(merged[{culprit.offence, culprit.name, backtrace(culprit)}],
               culprit.tally);
  }
  std::vector<Finding> findings;
  for (const auto& [key, tally] : merged) {
    const auto& [offence, name, stack] = key;
    findings.push_back({offence, name, stack, tally});
  }
  std::ranges::stable_sort(
      findings, std::greater(),
      [](const Finding& finding) { return finding.tally.total_ns; });
  return findings;
}

std::string FormatText(const Report& report) {
  const Recording& recording = report.recording;
  std::string out = absl::StrCat(
      "Process ", report.pid, ", traced for ", FormatNs(recording.duration_ns),
      recording.has_probes
          ? "\n"
          : ". It has no baton probes: these are the kernel's figures.\n");
  AppendCounts(recording, out);
  AppendPercentiles(recording, out);
  for (const MetricInfo& info : kMetrics) {
    const Histogram& histogram = recording.histograms[info.metric];
    if (info.drawn && info.needs_probes == recording.has_probes &&
        !histogram.buckets.empty()) {
      AppendBars(info, histogram, out);
    }
  }
  AppendFindings(report.findings, BATON_RAN_LONG, "Long runners", out);
  AppendFindings(report.findings, BATON_BLOCKING_CALL, "Blocking calls", out);
  return out;
}

std::string FormatJson(const Report& report) {
  const Recording& recording = report.recording;
  Json json = {{"version", 1},
               {"pid", report.pid},
               {"uses_baton", recording.has_probes},
               {"duration_ns", recording.duration_ns},
               {"dropped", recording.counts.dropped},
               {"overhead",
                {{"probe_hits", recording.counts.probe_hits},
                 {"trap_ns", recording.trap_ns},
                 {"total_ns", recording.counts.tracing_ns}}},
               {"long_runners", Json::array()},
               {"blocking_calls", Json::array()}};
  for (const Finding& finding : report.findings) {
    Json entry = TallyJson(finding.tally);
    entry["name"] = finding.fiber_name;
    entry["stack"] = finding.stack;
    json[finding.offence == BATON_RAN_LONG ? "long_runners" : "blocking_calls"]
        .push_back(std::move(entry));
  }
  for (const auto& [key, count] : kCounts) {
    json["counts"][key] = recording.counts.*count;
  }
  for (const MetricInfo& info : kMetrics) {
    json["histograms"][info.key] =
        HistogramJson(recording.histograms[info.metric]);
  }
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace baton::trace
