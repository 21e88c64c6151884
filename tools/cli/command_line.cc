#include "tools/cli/command_line.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/parse.h"
#include "tools/cli/terminal.h"

namespace baton::cli {
namespace {

void AppendDefault(std::string* help, const std::string& value) {
  if (!help->empty()) absl::StrAppend(help, " (default: ", value, ")");
}

bool IsHelp(const std::string& arg) { return arg == "--help" || arg == "-h"; }

}  // namespace

CommandLine::CommandLine(std::string command, std::vector<std::string> args)
    : command_(std::move(command)), args_(std::move(args)) {}

void CommandLine::Describe(std::string synopsis, std::string description) {
  synopsis_ = std::move(synopsis);
  description_ = std::move(description);
}

void CommandLine::AddExample(std::string args, std::string purpose) {
  examples_.push_back({std::move(args), std::move(purpose)});
}

void CommandLine::AddBool(std::string name, bool* value, std::string help) {
  auto parser = [value](const std::string& text) {
    if (absl::SimpleAtob(text, value)) return absl::OkStatus();
    return absl::InvalidArgumentError("expected true or false");
  };
  AddFlag(std::move(name), "", parser, std::move(help));
}

void CommandLine::AddInt(std::string name, int* value, int min, int max,
                         std::string help) {
  if (*value != 0 && *value >= min && *value <= max) {
    AppendDefault(&help, absl::StrCat(*value));
  }
  auto parser = [=](const std::string& text) {
    const std::optional<int64_t> number = internal::ParseWholeNumber(text);
    if (number && *number >= min && *number <= max) {
      *value = static_cast<int>(*number);
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrCat("expected a whole number from ", min, " to ", max));
  };
  AddFlag(std::move(name), "N", parser, std::move(help));
}

void CommandLine::AddDuration(std::string name, absl::Duration* value,
                              std::string help) {
  if (*value > absl::ZeroDuration() && *value != absl::InfiniteDuration()) {
    AppendDefault(&help, absl::FormatDuration(*value));
  }
  auto parser = [value](const std::string& text) {
    if (const auto duration = internal::ParseDuration(text)) {
      *value = *duration;
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        "expected a duration such as 500ms or 5s");
  };
  AddFlag(std::move(name), "TIME", parser, std::move(help));
}

void CommandLine::AddString(std::string name, std::string placeholder,
                            std::string* value, std::string help) {
  if (!value->empty()) AppendDefault(&help, *value);
  auto parser = [value](const std::string& text) {
    if (text.empty()) return absl::InvalidArgumentError("expected a value");
    *value = text;
    return absl::OkStatus();
  };
  AddFlag(std::move(name), std::move(placeholder), parser, std::move(help));
}

void CommandLine::AddFlag(std::string name, std::string placeholder,
                          Parser parser, std::string help) {
  flags_.push_back({"--" + std::move(name), std::move(placeholder),
                    std::move(parser), std::move(help)});
}

void CommandLine::AcceptOperands(std::vector<std::string>* operands) {
  operands_ = operands;
}

std::optional<int> CommandLine::Parse() {
  if (std::any_of(args_.begin(), std::find(args_.begin(), args_.end(), "--"),
                  IsHelp)) {
    PrintHelp();
    return kExitSuccess;
  }
  bool flags_ended = false;
  for (size_t i = 0; i < args_.size(); ++i) {
    const std::string& arg = args_[i];
    if (flags_ended || arg.size() < 2 || arg.front() != '-') {
      if (operands_ == nullptr) {
        return UsageError(absl::StrCat("unexpected argument '", arg, "'"));
      }
      operands_->push_back(arg);
    } else if (arg == "--") {
      flags_ended = true;
    } else if (const absl::Status status = ParseFlag(&i); !status.ok()) {
      return UsageError(std::string(status.message()));
    }
  }
  return std::nullopt;
}

absl::Status CommandLine::ParseFlag(size_t* index) const {
  const std::string& arg = args_[*index];
  const size_t equals = arg.find('=');
  const std::string name = arg.substr(0, equals);
  const auto flag = std::find_if(flags_.begin(), flags_.end(),
                                 [&](const Flag& f) { return f.name == name; });
  if (flag == flags_.end()) {
    return absl::InvalidArgumentError(absl::StrCat("unknown flag ", name));
  }

  std::string value;
  if (equals != std::string::npos) {
    value = arg.substr(equals + 1);
  } else if (flag->placeholder.empty()) {
    value = "true";
  } else if (++*index < args_.size() && !args_[*index].starts_with("--")) {
    value = args_[*index];
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " needs a value: ", name, "=", flag->placeholder));
  }

  const absl::Status status = flag->parser(value);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat(name, "=", value, ": ", status.message()));
}

void CommandLine::PrintHelp() const {
  std::printf("Usage: %s %s\n\n%s\n\nFlags:\n", command_.c_str(),
              synopsis_.c_str(), description_.c_str());
  for (const Flag& flag : flags_) {
    if (flag.help.empty()) continue;
    const std::string form = absl::StrCat(
        flag.name, flag.placeholder.empty() ? "" : "=", flag.placeholder);
    std::printf("  %-22s %s\n", form.c_str(), flag.help.c_str());
  }
  std::printf("  %-22s %s\n", "-h, --help", "show this help");
  if (!examples_.empty()) std::printf("\nExamples:\n");
  for (const Example& example : examples_) {
    std::printf("  %s%s%s\n      %s\n", command_.c_str(),
                example.args.empty() ? "" : " ", example.args.c_str(),
                example.purpose.c_str());
  }
}

void CommandLine::PrintError(std::string_view message) const {
  std::fprintf(stderr, "%s: %s\n", command_.c_str(),
               EscapeForTerminal(message).c_str());
}

int CommandLine::UsageError(std::string_view message) const {
  PrintError(message);
  std::fprintf(stderr, "Try '%s --help'.\n", command_.c_str());
  return kExitUsage;
}

int CommandLine::Finish(const absl::Status& status) const {
  if (status.ok()) return kExitSuccess;
  PrintError(std::string(status.message()));
  return kExitFailure;
}

}  // namespace baton::cli
