#include "tools/trace/wording.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/observe/names.h"
#include "tools/cli/terminal.h"

namespace baton::trace {
namespace {

using Kind = Cause::Kind;

constexpr size_t kFunctionWidth = 90;

// Such as "fsync, called by Flush".
std::string Where(const Place& place) {
  if (place.function.empty())
    return place.stack.empty() ? "" : Shown(place.stack[0]);
  if (place.call.empty()) return Shown(place.function);
  return absl::StrCat(Shown(place.call), ", called by ", Shown(place.function));
}

std::string Activity(const Cause& cause, const Place& place) {
  std::string verb;
  if (cause.kind == Kind::kComputing) verb = " computes";
  if (cause.kind == Kind::kBlocked) verb = " blocks";
  if (cause.kind == Kind::kWaiting) {
    verb =
        absl::StrCat(" waits (", internal::WaitReasonName(cause.number), ")");
  }
  const std::string where = Where(place);
  if (!where.empty()) return absl::StrCat(verb, " in ", where);
  return cause.kind == Kind::kComputing && cause.stack == 0
             ? verb + " (no stack: short runs)"
             : verb;
}

}  // namespace

std::string FormatNs(uint64_t ns) {
  if (ns < 1000) return absl::StrCat(ns, " ns");
  double value = static_cast<double>(ns) / 1000;
  const char* const units[] = {"us", "ms", "s"};
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < std::size(units); ++unit) value /= 1000;
  const int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return absl::StrFormat("%.*f %s", decimals, value, units[unit]);
}

std::string Quoted(const std::string& name) {
  return '"' + cli::EscapeForTerminal(name) + '"';
}

std::string Shown(const std::string& function) {
  std::string name = ShortName(function);
  if (name.size() > kFunctionWidth)
    name.replace(kFunctionWidth, name.npos, "...");
  return cli::EscapeForTerminal(name);
}

const char* KindKey(Kind kind) {
  static constexpr const char* kKeys[] = {
      "computing",       "blocked",   "waiting", "process", "quota",
      "max_concurrency", "scheduler", "idle",    "unknown"};
  static_assert(std::size(kKeys) == static_cast<size_t>(Kind::kUnknown) + 1);
  return kKeys[static_cast<int>(kind)];
}

const char* KindKey(const Cause& cause) {
  return cause.holds_lock ? "lock" : KindKey(cause.kind);
}

std::string Describe(const Cause& cause, const Place& place) {
  const std::string who =
      cause.name.empty() ? "an unnamed fiber" : Quoted(cause.name);
  const std::string number =
      cause.number != 0 ? absl::StrCat(" (", cause.number, ")") : "";
  switch (cause.kind) {
    case Kind::kProcess:
      return absl::StrCat("the process ", who, number, " has the CPU");
    case Kind::kQuota:
      return "the cgroup's CPU quota is spent";
    case Kind::kMaxConcurrency:
      return absl::StrCat(cause.name.empty() ? "an unnamed group" : who,
                          " is at its max_concurrency", number);
    case Kind::kScheduler:
      return "baton is switching or polling";
    case Kind::kIdle:
      return "the CPU is idle, or slow to wake";
    case Kind::kUnknown:
      if (!cause.holds_lock) return "unknown";
      if (cause.name.empty() && cause.stack == 0)
        return "a lock's holder was not seen";
      return absl::StrCat(who, " holds a lock", Activity(cause, place));
    default:
      return absl::StrCat(who, cause.holds_lock ? " holds a lock and" : "",
                          Activity(cause, place));
  }
}

std::string Describe(const Part& part, const Place& place) {
  if (part.own) return Activity(part.cause, place).erase(0, 1);
  const std::string cause = Describe(part.cause, place);
  if (part.lock == 0) return cause;
  const bool direct = part.holder.empty() ||
                      (part.cause.holds_lock && part.holder == part.cause.name);
  return absl::StrCat("lock 0x", absl::Hex(part.lock),
                      direct ? "" : ", held by " + Quoted(part.holder), ": ",
                      cause);
}

}  // namespace baton::trace
