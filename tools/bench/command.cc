#include "tools/bench/command.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/bench/harness/machine.h"
#include "tools/bench/harness/runner.h"
#include "tools/bench/output/html.h"
#include "tools/bench/output/json.h"
#include "tools/bench/output/svg.h"
#include "tools/bench/output/text.h"

namespace baton::bench {
namespace {

constexpr int kQuickSamples = 3;

struct Flags {
  std::vector<std::string> suites;
  Settings settings;
  std::string filter;
  int samples = 0;
  bool list = false;
  bool json = false;
  std::string report;
  std::string plot;
};

// A suite that has rows to run.
struct Selection {
  const NamedSuite* named;
  Suite suite;
  std::vector<std::string> ids = {};
};

void Declare(cli::CommandLine& line, std::span<const NamedSuite> suites,
             Flags& flags) {
  std::string description =
      "Measures baton beside its peers, interleaved in one run, and judges "
      "its\n"
      "targets. All suites together take a quarter of an hour, on an "
      "otherwise\n"
      "idle machine. Go is measured if `go` is on PATH.\n\nSuites:";
  for (const NamedSuite& suite : suites) {
    absl::StrAppendFormat(&description, "\n  %-9s %s", suite.name,
                          suite.summary);
  }
  line.Describe("[SUITE...] [FLAGS]", description);
  line.AcceptOperands(&flags.suites);
  line.AddBool("quick", &flags.settings.quick,
               "fewer rows and samples; by default, of switch and spawn");
  line.AddString("filter", "REGEX", &flags.filter,
                 "run only the rows whose SUITE/TABLE/ROW matches");
  line.AddInt("samples", &flags.samples, 1, 1000,
              "samples of each row, in place of its table's own number");
  line.AddBool("list", &flags.list, "print the rows' names and run nothing");
  line.AddBool("json", &flags.json, "print JSON in place of tables");
  line.AddString("report", "FILE", &flags.report,
                 "also write an HTML page with plots");
  line.AddString("plot", "FILE", &flags.plot,
                 "also plot the server suite's loads as SVG");
  line.AddExample("--quick", "switch and spawn costs, in a few seconds");
  line.AddExample("--quick server", "every server on every load, in minutes");
  line.AddExample("--filter='spawn/batch/(baton|go)'", "compare a few rows");
  line.AddExample("--report=bench.html", "run everything and plot it");
}

absl::StatusOr<std::vector<const NamedSuite*>> FindSuites(
    std::span<const NamedSuite> suites, const Flags& flags) {
  std::vector<const NamedSuite*> found;
  std::vector<std::string> known;
  for (const NamedSuite& suite : suites) {
    known.emplace_back(suite.name);
    const bool by_default =
        suite.quick || !flags.settings.quick || !flags.filter.empty();
    if (flags.suites.empty() && by_default) found.push_back(&suite);
  }
  for (const std::string& name : flags.suites) {
    const auto match = std::ranges::find(known, name);
    if (match == known.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("unknown suite '", name, "'; the suites are ",
                       absl::StrJoin(known, ", ")));
    }
    const NamedSuite* suite = &suites[match - known.begin()];
    if (std::ranges::count(found, suite) == 0) found.push_back(suite);
  }
  return found;
}

absl::StatusOr<std::vector<Selection>> SelectRows(
    std::span<const NamedSuite> suites, const Flags& flags,
    const RowFilter& filter) {
  const auto found = FindSuites(suites, flags);
  if (!found.ok()) return found.status();
  std::vector<Selection> selections;
  bool has_plot = false;
  for (const NamedSuite* named : *found) {
    Selection selection{named, named->build(flags.settings)};
    for (const Table& table : selection.suite.tables) {
      for (const Row& row : table.rows) {
        const std::string id = RowId(named->name, table, row);
        if (filter(id)) selection.ids.push_back(id);
      }
    }
    if (selection.ids.empty()) continue;
    has_plot |= !selection.suite.sweeps.empty() ||
                !selection.suite.matrix.tables.empty();
    selections.push_back(std::move(selection));
  }
  if (selections.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "no row matches '", flags.filter, "'; --list names the rows"));
  }
  if (!flags.plot.empty() && !has_plot) {
    return absl::InvalidArgumentError("--plot needs the server suite");
  }
  return selections;
}

absl::Status WriteFile(const std::string& path, const char* mode,
                       const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  if (file != nullptr) {
    const bool written = std::fputs(text.c_str(), file) >= 0;
    if (std::fclose(file) == 0 && written) return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot write " + path);
}

// Finds a bad path before the run and not after it, and changes no file.
absl::Status CheckWritable(const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  std::error_code error;
  const bool existed =
      std::filesystem::exists(std::filesystem::symlink_status(path, error));
  absl::Status status = WriteFile(path, "ae", "");
  if (status.ok() && !existed) std::filesystem::remove(path, error);
  return status;
}

// Keeps one line of a terminal up to date. The empty line clears it.
void ShowProgress(std::string line) {
  if (isatty(STDERR_FILENO) == 0) return;
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    line = line.substr(0, size.ws_col - 1U);
  }
  std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
}

void PrintNow(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

RunResult RunSelections(const std::vector<Selection>& selections,
                        const Flags& flags, const RowFilter& filter) {
  RunResult run{.facts = DescribeMachine()};
  if (!flags.json) PrintNow(FactsToText(run.facts));
  const RunOptions options{
      .filter = filter,
      .samples =
          [&](int asked) {
            if (flags.samples != 0) return flags.samples;
            return flags.settings.quick ? std::min(asked, kQuickSamples)
                                        : asked;
          },
      .progress =
          [&](const std::string& step, double done) {
            ShowProgress(absl::StrFormat("[%d/%d] %3.0f%% %s",
                                         run.suites.size() + 1,
                                         selections.size(), done * 100, step));
          }};
  for (const auto& [named, suite, ids] : selections) {
    run.suites.push_back(RunSuite(named->name, suite, options));
    run.suites.back().summary = named->summary;
    ShowProgress("");
    if (!flags.json) PrintNow(SuiteToText(run.suites.back()));
  }
  if (flags.json) PrintNow(RunToJson(run));
  return run;
}

absl::Status WritePlot(const RunResult& run, const std::string& path) {
  for (const SuiteResult& suite : run.suites) {
    std::string svg = MatrixPlot(suite);
    for (const Sweep& sweep : suite.sweeps) {
      if (svg.empty()) svg = SweepPlot(suite, sweep);
    }
    if (!svg.empty()) return WriteFile(path, "we", svg);
  }
  return absl::FailedPreconditionError(
      "nothing to plot: no peer was measured, and no row at two loads");
}

absl::Status FirstFailure(const RunResult& run) {
  for (const SuiteResult& suite : run.suites) {
    for (const TableResult& table : suite.tables) {
      for (const RowResult& row : table.rows) {
        if (!row.failed()) continue;
        return absl::InternalError(
            absl::StrCat(suite.name, "/", table.name, "/", row.name,
                         " failed: ", row.status.message()));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

int RunBenchCommand(cli::CommandLine& line,
                    std::span<const NamedSuite> suites) {
  Flags flags;
  Declare(line, suites, flags);
  if (const auto exit_code = line.Parse()) return *exit_code;
  const absl::StatusOr<RowFilter> filter = CompileFilter(flags.filter);
  if (!filter.ok()) {
    return line.UsageError(
        absl::StrCat("--filter: ", filter.status().message()));
  }
  const auto selections = SelectRows(suites, flags, *filter);
  if (!selections.ok()) {
    return line.UsageError(std::string(selections.status().message()));
  }
  if (flags.list) {
    for (const Selection& selection : *selections) {
      for (const std::string& id : selection.ids) std::puts(id.c_str());
    }
    return cli::kExitSuccess;
  }
  absl::Status status = CheckWritable(flags.report);
  status.Update(CheckWritable(flags.plot));
  if (!status.ok()) return line.Finish(status);

  // If it came to us ignored, the kernel would discard children's statuses.
  std::signal(SIGCHLD, SIG_DFL);
  const RunResult run = RunSelections(*selections, flags, *filter);
  if (!flags.report.empty()) {
    status.Update(WriteFile(flags.report, "we", RunToHtml(run)));
  }
  if (!flags.plot.empty()) status.Update(WritePlot(run, flags.plot));
  status.Update(FirstFailure(run));
  return line.Finish(status);
}

}  // namespace baton::bench
