// A peer written in Go: its source is part of the command, and is built with
// the `go` on PATH when a row first needs it.

#ifndef BATON_TOOLS_BENCH_HARNESS_GO_PROGRAM_H_
#define BATON_TOOLS_BENCH_HARNESS_GO_PROGRAM_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

// Keep one in a static variable: the rows that use it point to it.
class GoProgram {
 public:
  // `source` is one file of package main that imports only the standard
  // library. It must outlive this object.
  explicit constexpr GoProgram(std::string_view source) : source_(source) {}

  GoProgram(const GoProgram&) = delete;
  GoProgram& operator=(const GoProgram&) = delete;

  // Builds the program, once; call it as a row's `prepare`. Skip() if there is
  // no `go` on PATH. It leaves no file behind but those in Go's own cache.
  absl::Status Build();

  // Replaces this process with the built program, as bench::Exec does.
  int Exec(std::vector<std::string> arguments) const;

  // Runs the built program, which prints a sample as lines of "KEY VALUE".
  absl::StatusOr<Sample> Run(const std::vector<std::string>& arguments) const;

  // A row that builds the program and runs it.
  Row MakeRow(std::string name, std::vector<std::string> arguments);

 private:
  absl::Status BuildIn(const std::string& directory);

  std::string_view source_;
  std::optional<absl::Status> built_;
  int executable_ = -1;  // Open on the program, whose file is gone.
};

// The version of the `go` on PATH, such as "go1.26.3"; Skip() if there is none.
absl::StatusOr<std::string> GoVersion();

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_GO_PROGRAM_H_
