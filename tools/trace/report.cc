#include "tools/trace/report.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/cli/terminal.h"
#include "tools/trace/wording.h"

namespace baton::trace {
namespace {

constexpr int kBarWidth = 40;
constexpr size_t kMaxBars = 16;
constexpr int kFindingsShown = 3;
constexpr size_t kFramesShown = 5;
constexpr int kCausesShown = 5;
constexpr int kPartsShown = 5;
constexpr const char* kStateLabels[] = {"queued", "on CPU", "runnable",
                                        "blocked", "waiting"};

double Percent(uint64_t part, uint64_t whole) {
  return 100 * static_cast<double>(part) /
         static_cast<double>(std::max<uint64_t>(whole, 1));
}

void AppendCounts(const Report& report, std::string& out) {
  const Recording& recording = report.recording;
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
      "Tracing   %.1f%% of a CPU (this command: %.1f%%); %d events dropped",
      n.voluntary_switches, n.involuntary_switches,
      n.wakeups_same_cpu + n.wakeups_cross_cpu, n.wakeups_cross_cpu,
      Percent(n.tracing_ns + report.reader_ns, recording.duration_ns),
      Percent(report.reader_ns, recording.duration_ns), n.dropped);
  if (recording.has_probes) {
    absl::StrAppendFormat(&out, "; %d traps of %s", n.probe_hits,
                          FormatNs(recording.trap_ns));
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

void AppendStack(const Place& place, std::string& out) {
  // All of it if that fits, and otherwise from the call that the program made.
  auto frame = std::ranges::find(place.stack, place.function);
  const bool skips =
      frame != place.stack.end() && frame - place.stack.begin() > 1;
  frame = skips ? frame - 1 : place.stack.begin();
  for (size_t shown = 0; frame != place.stack.end() && shown < kFramesShown;
       ++shown) {
    absl::StrAppend(&out, "      ", Shown(*frame++), "\n");
  }
}

void AppendFindings(const Report& report, baton_offence offence,
                    const char* heading, std::string& out) {
  int shown = 0;
  for (const Finding& finding : report.findings) {
    if (finding.offence != offence) continue;
    if (shown == 0) absl::StrAppend(&out, "\n", heading, "\n");
    if (++shown > kFindingsShown) {
      out += "  (--json has the rest)\n";
      return;
    }
    absl::StrAppendFormat(&out, "  total %s, count %d, longest %s: %s\n",
                          FormatNs(finding.tally.total_ns), finding.tally.count,
                          FormatNs(finding.tally.longest_ns),
                          finding.fiber_name.empty()
                              ? "unnamed fibers"
                              : Quoted(finding.fiber_name));
    AppendStack(report.locate(finding.stack), out);
  }
}

void AppendCauses(const Report& report, std::string& out) {
  uint64_t all_ns = 0;
  for (const RankedCause& one : report.causes) all_ns += one.harm.delay_ns;
  if (all_ns == 0) {
    out += "\nNothing held up other fibers.\n";
    return;
  }
  out += report.slow ? "\nCauses, by their delay to other fibers\n"
                     : "\nCauses, by their delay to other fibers (an estimate; "
                       "--slow divides each wait)\n";
  int rank = 0;
  for (const auto& [cause, harm] : report.causes) {
    if (++rank > kCausesShown || harm.delay_ns * 100 < all_ns) break;
    const Place& place = report.locate(cause.stack);
    absl::StrAppendFormat(&out, "  %d. %s (%.0f%%), at worst %s: %s\n", rank,
                          FormatNs(harm.delay_ns),
                          Percent(harm.delay_ns, all_ns),
                          FormatNs(harm.longest_ns), Describe(cause, place));
    AppendStack(place, out);
  }
}

void AppendOwnTime(const Report& report, std::string& out) {
  std::vector<RankedCause> causes = report.causes;
  std::erase_if(causes,
                [](const RankedCause& one) { return one.harm.own_ns == 0; });
  std::ranges::stable_sort(causes, std::greater(), [](const RankedCause& one) {
    return one.harm.own_ns;
  });
  if (!causes.empty()) out += "\nWhat the slow fibers did themselves\n";
  for (size_t i = 0; i < causes.size() && i < kFindingsShown; ++i) {
    const auto& [cause, harm] = causes[i];
    absl::StrAppendFormat(&out, "  %8s  %s\n", FormatNs(harm.own_ns),
                          Describe(cause, report.locate(cause.stack)));
  }
}

void AppendSlowFiber(const Report& report, const SlowFiber& fiber,
                     std::string& out) {
  const std::string name = ToString(fiber.span.name);
  absl::StrAppend(&out, "  #", fiber.span.fiber,
                  name.empty() ? "" : " " + Quoted(name), " took ",
                  FormatNs(fiber.total_ns()), "\n");
  uint64_t rest_ns = fiber.total_ns();
  int shown = 0;
  for (const auto& [part, ns] : MergeParts(fiber.parts, report.locate)) {
    if (++shown > kPartsShown || ns * 50 < fiber.total_ns()) break;
    rest_ns -= ns;
    absl::StrAppendFormat(&out, "    %8s  %-8s  %s\n", FormatNs(ns),
                          kStateLabels[static_cast<int>(part.state)],
                          Describe(part, report.locate(part.cause.stack)));
  }
  if (rest_ns != 0)
    absl::StrAppendFormat(&out, "    %8s  the rest\n", FormatNs(rest_ns));
}

void AppendSlow(const Report& report, std::string& out) {
  const SlowFibers& slow = *report.slow;
  absl::StrAppendFormat(&out, "%d of %d fibers took longer than %s",
                        slow.count(), slow.seen(),
                        FormatNs(slow.threshold_ns()));
  if (slow.count() == 0) {
    out += ".\n";
    return;
  }
  const uint64_t all_ns = std::reduce(slow.time().begin(), slow.time().end());
  for (int state = 0; state < Part::kStates; ++state) {
    absl::StrAppendFormat(&out, "%s %.0f%% %s", state == 0 ? ":" : ",",
                          Percent(slow.time()[state], all_ns),
                          kStateLabels[state]);
  }
  out += '\n';
  AppendCauses(report, out);
  AppendOwnTime(report, out);
  out += "\nThe slowest of each name\n";
  std::set<std::string> names;
  for (const SlowFiber& fiber : slow.Slowest()) {
    if (names.size() == kFindingsShown) break;
    if (names.insert(ToString(fiber.span.name)).second)
      AppendSlowFiber(report, fiber, out);
  }
}

}  // namespace

std::string FormatText(const Report& report) {
  const Recording& recording = report.recording;
  std::string out = absl::StrCat(
      "Process ", report.pid, ", traced for ", FormatNs(recording.duration_ns),
      recording.has_probes
          ? "\n"
          : ". It has no baton probes: these are the kernel's figures.\n");
  if (recording.has_probes) {
    report.slow ? AppendSlow(report, out) : AppendCauses(report, out);
    out += '\n';
  }
  AppendCounts(report, out);
  AppendPercentiles(recording, out);
  for (const MetricInfo& info : kMetrics) {
    const Histogram& histogram = recording.histograms[info.metric];
    if (info.drawn && info.needs_probes == recording.has_probes &&
        !histogram.buckets.empty()) {
      AppendBars(info, histogram, out);
    }
  }
  AppendFindings(report, BATON_RAN_LONG, "Long runners", out);
  AppendFindings(report, BATON_BLOCKING_CALL, "Blocking calls", out);
  AppendFindings(report, BATON_SLOTLESS_CALL, "Blocking calls without a slot",
                 out);
  return out;
}

std::string FormatFolded(const Report& report) {
  const auto field = [](std::string text) {
    std::ranges::replace(text, ';', ':');
    return ";" + cli::EscapeForTerminal(text);
  };
  std::map<std::string, uint64_t> lines;
  for (const auto& [cause, harm] : report.harms) {
    std::string line = KindKey(cause);
    if (!cause.name.empty()) line += field(cause.name);
    const std::vector<std::string>& stack = report.locate(cause.stack).stack;
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
      line += field(ShortName(*frame));
    }
    lines[line] += harm.delay_ns;
  }
  std::string out;
  for (const auto& [line, ns] : lines) {
    if (ns >= 1000) absl::StrAppend(&out, line, " ", ns / 1000, "\n");
  }
  return out;
}

}  // namespace baton::trace
