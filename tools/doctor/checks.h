// Finds out what the machine allows baton. Features are tried, not inferred
// from the kernel's version, since a container may refuse any of them.

#ifndef BATON_TOOLS_DOCTOR_CHECKS_H_
#define BATON_TOOLS_DOCTOR_CHECKS_H_

#include <optional>
#include <string>
#include <vector>

namespace baton::doctor {

enum class Verdict {
  kOk,
  kLimited,  // baton works, with a fallback or within a limit.
  kError,    // baton would not start.
};

struct Finding {
  std::string name;
  Verdict verdict = Verdict::kOk;
  std::string detail;

  // Empty if the verdict is kOk.
  std::string fallback;  // What baton does instead.
  std::string cost;
  std::string fix;
};

// For a process that may use `cpus` CPUs.
Finding JudgeQuota(std::optional<double> quota, int cpus);

// Leaves baton's SIGURG handler installed. `root` is as for ResolveConfig.
std::vector<Finding> Examine(const std::string& root = "");

}  // namespace baton::doctor

#endif  // BATON_TOOLS_DOCTOR_CHECKS_H_
