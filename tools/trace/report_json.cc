#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/observe/names.h"
#include "tools/trace/report.h"
#include "tools/trace/wording.h"

namespace baton::trace {
namespace {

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

constexpr const char* kStateKeys[] = {"queued", "on_cpu", "runnable", "blocked",
                                      "waiting"};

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

Json CauseJson(const Cause& cause, const Place& place) {
  using Kind = Cause::Kind;
  Json json = {{"kind", KindKey(cause)}, {"name", cause.name}};
  if (cause.holds_lock) json["doing"] = KindKey(cause.kind);
  if (cause.kind == Kind::kWaiting) {
    json["reason"] = internal::WaitReasonName(cause.number);
  } else if (cause.number != 0) {
    json[cause.kind == Kind::kProcess ? "pid" : "limit"] = cause.number;
  }
  if (!place.function.empty()) json["function"] = place.function;
  if (!place.call.empty()) json["call"] = place.call;
  return json;
}

void AddTimes(const TimeByState& time, Json& json) {
  for (int state = 0; state < Part::kStates; ++state) {
    json[absl::StrCat(kStateKeys[state], "_ns")] = time[state];
  }
}

Json SlowFiberJson(const SlowFiber& fiber, const Locator& locate) {
  Json json = {
      {"id", fiber.span.fiber},          {"name", ToString(fiber.span.name)},
      {"tid", fiber.span.tid},           {"ended", fiber.span.ended},
      {"begin_ns", fiber.span.begin_ns}, {"total_ns", fiber.total_ns()}};
  AddTimes(SumByState(fiber.parts), json);
  for (const auto& [part, ns] : MergeParts(fiber.parts, locate)) {
    Json entry = {{"state", kStateKeys[static_cast<int>(part.state)]},
                  {"ns", ns},
                  {"own", part.own},
                  {"cause", CauseJson(part.cause, locate(part.cause.stack))}};
    if (part.lock != 0) {
      entry["lock"] = absl::StrCat("0x", absl::Hex(part.lock));
      entry["holder"] = part.holder;
    }
    json["parts"].push_back(std::move(entry));
  }
  return json;
}

void AddSlow(const Report& report, Json& json) {
  const SlowFibers& slow = *report.slow;
  Json summary = {{"threshold_ns", slow.threshold_ns()},
                  {"seen", slow.seen()},
                  {"count", slow.count()}};
  AddTimes(slow.time(), summary);
  json["slow_summary"] = std::move(summary);
  Json& fibers = json["slow"] = Json::array();
  for (const SlowFiber& fiber : slow.Slowest()) {
    fibers.push_back(SlowFiberJson(fiber, report.locate));
  }
}

}  // namespace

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
                 {"total_ns", recording.counts.tracing_ns},
                 {"reader_ns", report.reader_ns}}},
               {"long_runners", Json::array()},
               {"blocking_calls", Json::array()},
               {"slotless_calls", Json::array()},
               {"causes", Json::array()}};
  constexpr const char* kLists[] = {"long_runners", "blocking_calls",
                                    "slotless_calls"};
  for (const Finding& finding : report.findings) {
    Json entry = TallyJson(finding.tally);
    entry["name"] = finding.fiber_name;
    const Place& place = report.locate(finding.stack);
    entry["function"] = place.function;
    entry["stack"] = place.stack;
    json[kLists[finding.offence]].push_back(std::move(entry));
  }
  for (const auto& [cause, harm] : report.causes) {
    const Place& place = report.locate(cause.stack);
    Json entry = CauseJson(cause, place);
    entry["summary"] = Describe(cause, place);
    entry["delay_ns"] = harm.delay_ns;
    entry["longest_ns"] = harm.longest_ns;
    if (report.slow) entry["own_ns"] = harm.own_ns;
    entry["stack"] = place.stack;
    json["causes"].push_back(std::move(entry));
  }
  if (report.slow) AddSlow(report, json);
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
