#include "tools/bench/harness/machine.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/bench/harness/go_program.h"
#include "tools/bench/harness/measure.h"

namespace baton::bench {
namespace {

// The value of the first line "NAME : VALUE" in /proc/cpuinfo.
std::string CpuInfo(std::string_view name) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with(name) && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "";
}

std::string Processor() {
  const std::string model = CpuInfo("model name");
  const bool virtual_machine =
      CpuInfo("flags").find(" hypervisor") != std::string::npos;
  const size_t cpus = AllowedCpus().size();
  return absl::StrCat(model.empty() ? "unknown processor" : model, ", ", cpus,
                      cpus == 1 ? " CPU" : " CPUs",
                      virtual_machine ? ", virtual" : "");
}

std::string Kernel() {
  utsname name{};
  uname(&name);
  return absl::StrCat(name.sysname, " ", name.release, " ", name.machine);
}

// Names the flaws that the kernel works around: each can add to a switch.
std::string Mitigations() {
  std::error_code error;
  std::vector<std::string> mitigated;
  for (const auto& entry : std::filesystem::directory_iterator(
           "/sys/devices/system/cpu/vulnerabilities", error)) {
    std::string state;
    std::getline(std::ifstream(entry.path()), state);
    if (state.find("Mitigation") != std::string::npos) {
      mitigated.push_back(entry.path().filename());
    }
  }
  if (error) return "unknown";
  std::sort(mitigated.begin(), mitigated.end());
  return mitigated.empty() ? "none" : absl::StrJoin(mitigated, ", ");
}

std::string Compiler() {
#ifdef __clang__
  std::string compiler = absl::StrCat("clang ", __clang_major__);
#else
  std::string compiler = absl::StrCat("g++ ", __GNUC__);
#endif
#ifndef __OPTIMIZE__
  compiler += ", NOT OPTIMISED: the figures mean little";
#endif
  return compiler;
}

}  // namespace

std::vector<Fact> DescribeMachine() {
  const absl::StatusOr<std::string> go = GoVersion();
  std::vector<Fact> facts = {
      {"machine", Processor()},
      {"kernel", Kernel()},
      {"mitigations", Mitigations()},
      {"compiler", Compiler()},
      {"go", go.ok() ? *go : std::string(go.status().message())}};
  std::vector<std::string> settings;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("BATON_")) {
      settings.emplace_back(*variable);
    }
  }
  if (!settings.empty()) {
    facts.push_back({"settings", absl::StrJoin(settings, " ")});
  }
  return facts;
}

}  // namespace baton::bench
