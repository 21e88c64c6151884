#include "tools/trace/causes.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace baton::trace {
namespace {

using Kind = Cause::Kind;
using State = Part::State;

// A fiber that has computed this long is meant to give way to short work.
constexpr uint64_t kLongRunNs = 1'000'000;
// Others have made a fiber slow only if they took one part in this many of its
// time. Every long fiber meets some interruptions.
constexpr uint64_t kTellingShare = 5;
// Each request may have a name of its own. Beyond this many, names are dropped.
constexpr size_t kMostCauses = 100'000;

bool IsShortWork(const Cause& cause) {
  return !cause.holds_lock &&
         (cause.kind == Kind::kScheduler ||
          (cause.kind == Kind::kComputing && cause.stack == 0));
}

void Accumulate(Harm& sum, const Harm& more) {
  sum.delay_ns += more.delay_ns;
  sum.longest_ns = std::max(sum.longest_ns, more.longest_ns);
  sum.own_ns += more.own_ns;
}

bool Worse(const Harm& a, const Harm& b) {
  return std::tie(a.delay_ns, a.own_ns) > std::tie(b.delay_ns, b.own_ns);
}

}  // namespace

std::vector<RankedCause> Rank(const Harms& harms, const Locator& locate) {
  struct Group {
    RankedCause ranked;
    Harm worst;
  };
  std::map<std::tuple<Kind, bool, std::string, std::string>, Group> groups;
  for (const auto& [cause, harm] : harms) {
    const std::string& function = locate(cause.stack).function;
    Group& group = groups[{cause.kind, cause.holds_lock, function,
                           function.empty() ? cause.name : ""}];
    if (!Worse(group.worst, harm)) {
      group.worst = harm;
      group.ranked.cause = cause;
    }
    Accumulate(group.ranked.harm, harm);
  }
  std::vector<RankedCause> ranked;
  for (auto& [key, group] : groups) ranked.push_back(std::move(group.ranked));
  std::ranges::stable_sort(ranked, Worse, &RankedCause::harm);
  return ranked;
}

Harms EstimateHarms(const std::vector<Culprit>& delays,
                    const StackNumberer& number) {
  static constexpr Kind kKinds[] = {
      Kind::kComputing, Kind::kBlocked, Kind::kBlocked,       Kind::kUnknown,
      Kind::kProcess,   Kind::kQuota,   Kind::kMaxConcurrency};
  static_assert(std::size(kKinds) == BATON_MAX_CONCURRENCY + 1);
  Harms harms;
  for (const auto& [key, tally] : delays) {
    if (key.offence > BATON_MAX_CONCURRENCY) continue;  // Read as it changed.
    Accumulate(harms[{.kind = kKinds[key.offence],
                      .holds_lock = key.offence == BATON_HELD_LOCK,
                      .name = StoredName(key.name),
                      .stack = number(key.stack)}],
               {.delay_ns = tally.total_ns, .longest_ns = tally.longest_ns});
  }
  return harms;
}

std::vector<Finding> MergeCulprits(const std::vector<Culprit>& culprits,
                                   const StackNumberer& number,
                                   const Locator& locate) {
  std::vector<Culprit> worst_first = culprits;
  std::ranges::sort(worst_first, std::greater(),
                    [](const Culprit& one) { return one.tally.total_ns; });
  std::map<std::tuple<baton_offence, std::string, std::string>, Finding> merged;
  for (const auto& [key, tally] : worst_first) {
    const Finding first = {key.offence, StoredName(key.name),
                           number(key.stack)};
    const auto entry = merged.try_emplace(
        {first.offence, first.fiber_name, locate(first.stack).function}, first);
    trace::Accumulate(entry.first->second.tally, tally);
  }
  std::vector<Finding> findings;
  for (auto& [key, finding] : merged) findings.push_back(std::move(finding));
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& one) {
    return one.tally.total_ns;
  });
  return findings;
}

std::vector<std::pair<Part, uint64_t>> MergeParts(const Parts& parts,
                                                  const Locator& locate) {
  std::map<std::pair<Part, std::string>, std::pair<Part, uint64_t>> merged;
  for (const auto& [part, ns] : parts) {
    Part key = part;
    key.cause.stack = 0;
    merged.try_emplace({key, locate(part.cause.stack).function}, part, 0)
        .first->second.second += ns;
  }
  std::vector<std::pair<Part, uint64_t>> longest_first;
  for (auto& [key, part] : merged) longest_first.push_back(std::move(part));
  std::ranges::stable_sort(longest_first, std::greater(),
                           &std::pair<Part, uint64_t>::second);
  return longest_first;
}

TimeByState SumByState(const Parts& parts) {
  TimeByState time = {};
  for (const auto& [part, ns] : parts) time[static_cast<int>(part.state)] += ns;
  return time;
}

void SlowFibers::Add(const History& history, const Span& span) {
  ++seen_;
  if (span.end_ns - span.begin_ns <= threshold_ns_) return;
  ++count_;
  SlowFiber fiber = {span, Explain(history, span)};
  std::ranges::transform(time_, SumByState(fiber.parts), time_.begin(),
                         std::plus());
  Blame(fiber);
  kept_.push_back(std::move(fiber));
  std::ranges::push_heap(kept_, std::greater(), &SlowFiber::total_ns);
  if (kept_.size() <= kMostKept) return;
  std::ranges::pop_heap(kept_, std::greater(), &SlowFiber::total_ns);
  kept_.pop_back();
}

void SlowFibers::Blame(const SlowFiber& fiber) {
  const bool long_runner =
      SumByState(fiber.parts)[static_cast<int>(State::kOnCpu)] >= kLongRunNs;
  const auto harm_of = [&](Cause cause) -> Harm& {
    if (harms_.size() >= kMostCauses && !harms_.contains(cause))
      cause.name = "";
    return harms_[cause];
  };
  std::map<Cause, uint64_t> delays;
  uint64_t delay_ns = 0;
  for (const auto& [part, ns] : fiber.parts) {
    if (part.own) {
      harm_of(part.cause).own_ns += ns;
    } else if (!long_runner || !IsShortWork(part.cause)) {
      delays[part.cause] += ns;
      delay_ns += ns;
    }
  }
  if (fiber.span.background || delay_ns * kTellingShare < fiber.total_ns())
    return;
  for (const auto& [cause, ns] : delays) {
    Accumulate(harm_of(cause), {.delay_ns = ns, .longest_ns = ns});
  }
}

std::vector<SlowFiber> SlowFibers::Slowest() const {
  std::vector<SlowFiber> slowest = kept_;
  std::ranges::sort_heap(slowest, std::greater(), &SlowFiber::total_ns);
  return slowest;
}

}  // namespace baton::trace
