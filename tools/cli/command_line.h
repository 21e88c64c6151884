// The flags, help and exit codes of a `baton` subcommand.
//
//   int ServeMain(cli::CommandLine& line) {
//     int port = 8080;
//     line.Describe("[--port=N]", "Runs the example server.");
//     line.AddInt("port", &port, 0, 65535, "port to listen on");
//     line.AddExample("--port=0", "listen on any free port");
//     if (const auto exit_code = line.Parse()) return *exit_code;
//     return line.Finish(RunServer(port));
//   }
//
// Abseil's flags are global to a binary, so two subcommands could not each have
// a --pid of their own.

#ifndef BATON_TOOLS_CLI_COMMAND_LINE_H_
#define BATON_TOOLS_CLI_COMMAND_LINE_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace baton::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

class CommandLine {
 public:
  // Stores a flag's value, or says what the flag accepts.
  using Parser = std::function<absl::Status(const std::string&)>;

  // `command` is "baton NAME" and `args` is what follows it.
  CommandLine(std::string command, std::vector<std::string> args);

  // The help text. `synopsis` and `args` leave out the command's name.
  void Describe(std::string synopsis, std::string description);
  void AddExample(std::string args, std::string purpose);

  // Flags, given as --name=VALUE or --name VALUE. What `*value` holds now is
  // the default, which the help shows unless it is zero, empty or out of range.
  // A flag with no `help` is not listed. Numbers cannot be negative.
  void AddBool(std::string name, bool* value, std::string help);
  void AddInt(std::string name, int* value, int min, int max, std::string help);
  void AddDuration(std::string name, absl::Duration* value, std::string help);
  void AddString(std::string name, std::string placeholder, std::string* value,
                 std::string help);
  void AddFlag(std::string name, std::string placeholder, Parser parser,
               std::string help);

  // Collects the arguments that are not flags, and all that follow "--".
  // Without this call they are usage errors.
  void AcceptOperands(std::vector<std::string>* operands);

  // Returns an exit code if the command should go no further, having printed
  // the help or a usage error.
  [[nodiscard]] std::optional<int> Parse();

  // Prints `message` and a pointer to the help, and returns kExitUsage.
  [[nodiscard]] int UsageError(std::string_view message) const;

  // Returns the exit code for `status`, and prints it if it is an error.
  [[nodiscard]] int Finish(const absl::Status& status) const;

 private:
  struct Flag {
    std::string name;
    std::string placeholder;  // Empty if the flag needs no value.
    Parser parser;
    std::string help;
  };
  struct Example {
    std::string args;
    std::string purpose;
  };

  // Consumes the flag at args_[*index], and its value if that is separate.
  absl::Status ParseFlag(size_t* index) const;
  void PrintHelp() const;
  void PrintError(std::string_view message) const;

  std::string command_;
  std::vector<std::string> args_;
  std::string synopsis_;
  std::string description_;
  std::vector<Flag> flags_;
  std::vector<Example> examples_;
  std::vector<std::string>* operands_ = nullptr;
};

}  // namespace baton::cli

#endif  // BATON_TOOLS_CLI_COMMAND_LINE_H_
