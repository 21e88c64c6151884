#include "tools/doctor/command.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "nlohmann/json.hpp"
#include "tools/cli/terminal.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/running.h"

namespace baton::doctor {
namespace {

const char* VerdictName(Verdict verdict) {
  constexpr const char* kNames[] = {"ok", "limited", "error"};
  return kNames[static_cast<int>(verdict)];
}

// The parts of a finding that say more, under their labels.
std::vector<std::pair<const char*, std::string>> Advice(
    const Finding& finding) {
  std::vector<std::pair<const char*, std::string>> parts = {
      {"fallback", finding.fallback},
      {"cost", finding.cost},
      {"fix", finding.fix}};
  std::erase_if(parts, [](const auto& part) { return part.second.empty(); });
  return parts;
}

// Prints `text` in the last column, broken at spaces.
void PrintRow(const std::string& name, const char* label, std::string text) {
  constexpr size_t kWidth = 56;
  text = cli::EscapeForTerminal(text);
  std::printf("%-14s%-10s", name.c_str(), label);
  for (size_t end; text.size() > kWidth &&
                   (end = text.rfind(' ', kWidth)) != std::string::npos;) {
    std::printf("%s\n%24s", text.substr(0, end).c_str(), "");
    text.erase(0, end + 1);
  }
  std::puts(text.c_str());
}

void PrintTable(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    PrintRow(finding.name, VerdictName(finding.verdict), finding.detail);
    for (const auto& [label, text] : Advice(finding)) PrintRow("", label, text);
  }
}

void PrintJson(const std::vector<Finding>& findings) {
  using Json = nlohmann::ordered_json;
  Json report = {{"version", 1}};
  for (const Finding& finding : findings) {
    Json& check = report["checks"][finding.name];
    check["status"] = VerdictName(finding.verdict);
    check["detail"] = finding.detail;
    for (const auto& [label, text] : Advice(finding)) check[label] = text;
  }
  std::puts(report.dump(2, ' ', true, Json::error_handler_t::replace).c_str());
}

}  // namespace

int DoctorMain(cli::CommandLine& line) {
  int pid = 0;
  bool json = false;
  line.Describe(
      "[--pid=N] [--json]",
      "Shows which of baton's fast paths this machine allows, what each "
      "missing\n"
      "one costs, and how to get it. Run it where the program will run: as "
      "the\n"
      "same user, in the same container, with the same BATON_* variables.\n"
      "It fails only if baton would not start.\n\n"
      "With --pid it watches a running process for a second instead, and "
      "judges\n"
      "its policy, quota, throttling, neighbours and pins.");
  line.AddInt("pid", &pid, 1, INT_MAX, "the process to judge");
  line.AddBool("json", &json, "print JSON");
  line.AddExample("", "check this machine");
  line.AddExample("--json", "the same, for a script");
  line.AddExample("--pid=4242", "check what a running server is given");
  if (const auto exit_code = line.Parse()) return *exit_code;

  if (pid != 0) {
    const absl::StatusOr<std::vector<Finding>> found = ExamineProcess(pid);
    if (found.ok()) (json ? PrintJson : PrintTable)(*found);
    return line.Finish(found.status());
  }
  std::vector<Finding> findings = Examine();
  findings.push_back(CheckOwnNeighbours());
  (json ? PrintJson : PrintTable)(findings);
  const bool starts = std::none_of(
      findings.begin(), findings.end(),
      [](const Finding& each) { return each.verdict == Verdict::kError; });
  return starts ? cli::kExitSuccess : cli::kExitFailure;
}

}  // namespace baton::doctor
