// What a benchmark suite is made of.
//
// A suite is a list of tables. A table compares contenders, one a row, on the
// same work. The runner takes each sample of a row in a freshly forked process,
// and goes round all the suite's rows before it takes the next, so that drift
// in the machine's speed falls on every contender alike.
//
//   Suite Sleep(const Settings& settings) {
//     Table table{.name = "short", .title = "Sleep for 1 ms"};
//     table.Add("baton", [] {
//       const Meter meter;
//       baton::SleepFor(absl::Milliseconds(1));
//       return meter.Finish(/*operations=*/1);
//     });
//     table.Add("nanosleep", ...);
//     return {.tables = {table},
//             .targets = {AtMost(1.2, "SleepFor / nanosleep",
//                                Ratio({"short", "baton"},
//                                      {"short", "nanosleep"}))}};
//   }
//
// The function that builds a suite runs in the parent of those processes, so it
// must start no thread and must not call baton.

#ifndef BATON_TOOLS_BENCH_HARNESS_SUITE_H_
#define BATON_TOOLS_BENCH_HARNESS_SUITE_H_

#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton::bench {

struct Settings {
  bool quick = false;  // Leave out the slow rows and do less work a sample.
};

// One run of one row: a value for each metric's key. Keys hold no white space.
using Sample = std::map<std::string, double>;

enum class Unit { kNanoseconds, kBytes, kCount, kPerSecond };

// A column. More is better for kPerSecond, and less for the other units.
struct Metric {
  std::string key;
  std::string heading;
  Unit unit = Unit::kNanoseconds;
};

// The status with which a row says that it cannot run on this machine. Any
// other error is a failure of the benchmark.
inline absl::Status Skip(std::string_view reason) {
  return absl::UnimplementedError(std::string(reason));
}

struct Row {
  using Run = std::function<absl::StatusOr<Sample>()>;

  std::string name;
  // Runs on the only thread of a new process, which ends when this returns. It
  // may pin, set variables, fork and leave threads behind.
  Run run;
  // If set, runs once in the parent before any sample, and only if the row is
  // selected. It must start no thread.
  std::function<absl::Status()> prepare = nullptr;
  int samples = 0;  // If not zero, in place of its table's number.
};

struct Table {
  void Add(std::string row_name, Row::Run run) {
    rows.push_back({std::move(row_name), std::move(run)});
  }

  std::string name;   // One word: a row's id is SUITE/TABLE/ROW.
  std::string title;  // The work, and what one operation is.
  // The first is shown with its spread and its ratio to the first row. A sample
  // may lack some, or have others, which only the JSON and targets see.
  std::vector<Metric> metrics = {{"time", "time", Unit::kNanoseconds},
                                 {"switches", "kernel switches", Unit::kCount}};
  std::vector<Row> rows = {};                  // baton first.
  int samples = 9;                             // --quick takes at most 3.
  absl::Duration timeout = absl::Seconds(10);  // For each sample.
};

// Names one figure of a suite.
struct Cell {
  std::string table;
  std::string row;
  std::string metric = "time";
};

// Gives the median of a cell's samples, or NaN if there are none.
using Medians = std::function<double(const Cell&)>;
// Computes a figure from a run. NaN means that it was not measured.
using Formula = std::function<double(const Medians&)>;

inline Formula Value(Cell cell) {
  return [cell = std::move(cell)](const Medians& of) { return of(cell); };
}

inline Formula Ratio(Cell top, Cell bottom) {
  return [top = std::move(top), bottom = std::move(bottom)](const Medians& of) {
    return of(top) / of(bottom);
  };
}

// `cell` over the same figure of the best of `peers`, which are rows of its
// table: the one whose `by` is least, or greatest if `more_is_better`. Peers
// that were not measured do not count.
inline Formula OverBest(Cell cell, std::vector<std::string> peers,
                        std::string by, bool more_is_better = false) {
  return [cell = std::move(cell), peers = std::move(peers), by = std::move(by),
          more_is_better](const Medians& of) {
    double least = INFINITY;
    double figure = NAN;
    for (const std::string& peer : peers) {
      const double cost =
          of({cell.table, peer, by}) * (more_is_better ? -1 : 1);
      if (cost < least) {
        least = cost;
        figure = of({cell.table, peer, cell.metric});
      }
    }
    return of(cell) / figure;
  };
}

// A bound that baton means to keep, judged on the rows of the same run.
struct Target {
  std::string what;  // Names the figure, as in "channel / pinned futex".
  Formula formula;
  double limit = 0;
  bool at_most = true;
};

inline Target AtMost(double limit, std::string what, Formula formula) {
  return {std::move(what), std::move(formula), limit, true};
}

inline Target AtLeast(double limit, std::string what, Formula formula) {
  return {std::move(what), std::move(formula), limit, false};
}

// A line plot of one metric over several tables: a line for each row name.
struct Sweep {
  struct Step {
    double x = 0;
    std::string table;
    std::string metric = {};  // If not the sweep's.
  };

  std::string title;
  std::string x_label;
  std::string metric;  // Its heading labels the y axis, which is logarithmic.
  std::vector<Step> steps = {};  // In order of x.
  // The y axis, if no table has `metric` as a column.
  std::string y_label = {};
  Unit unit = Unit::kCount;
};

// A plot of one metric over several tables, in which each row is set against
// that table's best peer. Rows whose names start with "baton" are not peers.
struct Matrix {
  std::string title;
  std::string metric;  // A time.
  std::vector<std::string> tables = {};
};

struct Suite {
  std::vector<Table> tables;
  std::vector<Target> targets = {};
  // --plot draws the matrix; failing that, the first sweep that was run.
  std::vector<Sweep> sweeps = {};
  Matrix matrix = {};
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_SUITE_H_
