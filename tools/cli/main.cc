// The `baton` command: finds the subcommand and runs it.

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "tools/bench/suites.h"
#include "tools/cli/command_line.h"
#include "tools/doctor/command.h"
#include "tools/inspect/commands.h"
#include "tools/serve/command.h"
#include "tools/trace/command.h"

namespace baton::cli {
namespace {

struct Command {
  const char* name;
  const char* summary;
  int (*run)(CommandLine&);
};

int HelpMain(CommandLine& line);

constexpr Command kCommands[] = {
    {"bench", "measure baton beside its peers", bench::BenchMain},
    {"serve", "run the example HTTP server", serve::ServeMain},
    {"trace", "measure a process with eBPF", trace::TraceMain},
    {"stats", "show a running process's counters", inspect::StatsMain},
    {"dump", "show a running process's fibers", inspect::DumpMain},
    {"doctor", "check which fast paths this machine allows",
     doctor::DoctorMain},
    {"help", "show a command's flags and examples", HelpMain},
};

void PrintOverview(std::FILE* out) {
  std::fputs(
      "Usage: baton COMMAND [ARGS...]\n\n"
      "Measures and inspects baton, a fiber scheduler for Linux.\n\n"
      "Commands:\n",
      out);
  for (const Command& command : kCommands) {
    std::fprintf(out, "  %-8s %s\n", command.name, command.summary);
  }
  std::fputs(
      "\nFlags:\n"
      "  -h, --help   show this help\n"
      "  --version    show the version\n\n"
      "Exit status: 0 on success, 1 on failure, 2 for a usage error.\n",
      out);
}

int RunCommand(const std::string& name, std::vector<std::string> args) {
  for (const Command& command : kCommands) {
    if (name != command.name) continue;
    CommandLine line("baton " + name, std::move(args));
    return command.run(line);
  }
  const std::string kind = name.starts_with('-') ? "flag" : "command";
  return CommandLine("baton", {})
      .UsageError("unknown " + kind + " '" + name + "'");
}

int HelpMain(CommandLine& line) {
  std::vector<std::string> names;
  line.Describe("[COMMAND]", "Lists the commands, or explains one.");
  line.AddExample("bench", "show the flags and examples of baton bench");
  line.AcceptOperands(&names);
  if (const auto exit_code = line.Parse()) return *exit_code;
  if (names.size() > 1) return line.UsageError("expected one command");
  if (!names.empty()) return RunCommand(names.front(), {"--help"});
  PrintOverview(stdout);
  return kExitSuccess;
}

int Run(const std::vector<std::string>& args) {
  if (args.empty()) {
    PrintOverview(stderr);
    return kExitUsage;
  }
  const std::string& name = args.front();
  if (name == "--version") {
    std::puts("baton " BATON_VERSION);
    return kExitSuccess;
  }
  return RunCommand(name == "--help" || name == "-h" ? "help" : name,
                    {args.begin() + 1, args.end()});
}

}  // namespace
}  // namespace baton::cli

int main(int argc, char** argv) {
  const int exit_code = baton::cli::Run({argv + 1, argv + argc});
  // Output that was lost, to a full disk for one, is a failure.
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    std::fprintf(stderr, "baton: cannot write the output: %s\n",
                 std::strerror(errno));
    return baton::cli::kExitFailure;
  }
  return exit_code;
}
