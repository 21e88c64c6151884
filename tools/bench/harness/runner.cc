#include "tools/bench/harness/runner.h"

#include <regex.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/bench/harness/child.h"

namespace baton::bench {
namespace {

// A selected row and what it has given so far.
struct Job {
  std::string id;
  const Table* table;
  const Row* row;
  int samples;
  RowResult result;
};

// Ticks of all CPUs since boot.
struct CpuTicks {
  double all = 0;
  double stolen = 0;
};

CpuTicks ReadCpuTicks() {
  std::ifstream file("/proc/stat");
  std::string label;
  file >> label;
  CpuTicks ticks;
  // The eighth column is the stolen time; those after it repeat earlier ones.
  for (int i = 0; i < 8 && file >> ticks.stolen; ++i) ticks.all += ticks.stolen;
  return ticks;
}

void TakeSample(Job& job) {
  absl::StatusOr<Sample> sample =
      SampleInChild(job.row->run, job.table->timeout);
  if (sample.ok()) {
    job.result.samples.push_back(*std::move(sample));
  } else {
    job.result.status = sample.status();
    job.result.samples.clear();
  }
}

void RunJobs(std::vector<Job>& jobs, const RunOptions& options) {
  int rounds = 0;
  double total = 0;
  for (Job& job : jobs) {
    rounds = std::max(rounds, job.samples);
    total += job.samples;
    if (job.row->prepare == nullptr) continue;
    options.progress("preparing " + job.id, 0);
    job.result.status = job.row->prepare();
  }
  int done = 0;
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < jobs.size(); ++i) {
      // Every other round goes backwards, so no row always follows the same
      // one.
      Job& job = jobs[round % 2 == 0 ? i : jobs.size() - 1 - i];
      if (round >= job.samples) continue;
      options.progress(job.id, done++ / total);
      if (job.result.status.ok()) TakeSample(job);
    }
  }
}

void JudgeTargets(const std::vector<Target>& targets, SuiteResult& result) {
  for (const Target& target : targets) {
    bool selected = true;
    const double value = target.formula([&](const Cell& cell) {
      const TableResult* table = result.Find(cell.table);
      if (table == nullptr || table->Find(cell.row) == nullptr) {
        selected = false;
      }
      return result.Median(cell);
    });
    if (!selected) continue;
    result.targets.push_back(
        {target.what, value, target.limit, target.at_most});
  }
}

}  // namespace

std::string RowId(const std::string& suite, const Table& table,
                  const Row& row) {
  return absl::StrCat(suite, "/", table.name, "/", row.name);
}

absl::StatusOr<RowFilter> CompileFilter(const std::string& pattern) {
  auto regex = std::make_unique<regex_t>();
  const int error = regcomp(regex.get(), pattern.c_str(),
                            REG_EXTENDED | REG_ICASE | REG_NOSUB);
  if (error != 0) {
    std::array<char, 128> message{};
    regerror(error, regex.get(), message.data(), message.size());
    return absl::InvalidArgumentError(message.data());
  }
  const std::shared_ptr<regex_t> shared(regex.release(), [](regex_t* compiled) {
    regfree(compiled);
    delete compiled;
  });
  return [shared](const std::string& id) {
    return regexec(shared.get(), id.c_str(), 0, nullptr, 0) == 0;
  };
}

SuiteResult RunSuite(const std::string& name, const Suite& suite,
                     const RunOptions& options) {
  std::vector<Job> jobs;
  for (const Table& table : suite.tables) {
    for (const Row& row : table.rows) {
      std::string id = RowId(name, table, row);
      if (!options.filter(id)) continue;
      jobs.push_back(
          {std::move(id),
           &table,
           &row,
           options.samples(row.samples != 0 ? row.samples : table.samples),
           {.name = row.name}});
    }
  }
  const CpuTicks before = ReadCpuTicks();
  RunJobs(jobs, options);
  const CpuTicks after = ReadCpuTicks();

  SuiteResult result{
      .name = name, .sweeps = suite.sweeps, .matrix = suite.matrix};
  // Less than a second of ticks is too coarse to tell.
  if (const double ticks = after.all - before.all; ticks >= 100) {
    result.stolen = (after.stolen - before.stolen) / ticks;
  }
  const Table* table = nullptr;
  for (Job& job : jobs) {
    if (std::exchange(table, job.table) != job.table) {
      result.tables.push_back(
          {table->name, table->title, table->metrics, table->rows[0].name});
    }
    result.tables.back().rows.push_back(std::move(job.result));
  }
  JudgeTargets(suite.targets, result);
  return result;
}

}  // namespace baton::bench
