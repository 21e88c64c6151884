#include "tools/cli/command_line.h"

#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tools/cli/terminal.h"

namespace baton::cli {
namespace {

// What a command with one flag of each kind makes of its arguments.
struct Parsed {
  explicit Parsed(std::vector<std::string> args, bool accept_operands = true) {
    CommandLine line("baton try", std::move(args));
    line.Describe("[FILE...]", "Tries things.");
    line.AddBool("json", &json, "print JSON");
    line.AddInt("port", &port, 1, 65535, "port");
    line.AddDuration("duration", &duration, "how long");
    line.AddString("pin", "DIR", &pin, "");
    line.AddExample("--json", "for scripts");
    if (accept_operands) line.AcceptOperands(&operands);
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    exit_code = line.Parse();
    out = testing::internal::GetCapturedStdout();
    err = testing::internal::GetCapturedStderr();
  }

  bool json = false;
  int port = 80;
  absl::Duration duration = absl::Seconds(5);
  std::string pin;
  std::vector<std::string> operands;
  std::optional<int> exit_code;
  std::string out;
  std::string err;
};

TEST(CommandLine, ParsesFlagsAmongOperands) {
  const Parsed parsed(
      {"a", "--json", "--port", "81", "-", "--duration=0.5 MS", "--pin=x=y"});
  EXPECT_FALSE(parsed.exit_code.has_value());
  EXPECT_TRUE(parsed.json);
  EXPECT_EQ(parsed.port, 81);
  EXPECT_EQ(parsed.duration, absl::Microseconds(500));
  EXPECT_EQ(parsed.pin, "x=y");
  EXPECT_EQ(parsed.operands, (std::vector<std::string>{"a", "-"}));
}

TEST(CommandLine, LeavesWhatFollowsTwoDashesAlone) {
  const Parsed parsed({"--", "ls", "--help", "--"});
  EXPECT_FALSE(parsed.exit_code.has_value());
  EXPECT_EQ(parsed.operands, (std::vector<std::string>{"ls", "--help", "--"}));
}

TEST(CommandLine, UsageErrorsNameTheirCause) {
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{"--nope=1"}, "unknown flag --nope"},
      {{"--port"}, "--port needs a value"},
      {{"--pin", "--json"}, "--pin needs a value"},
      {{"--port=0"}, "--port=0: expected a whole number from 1 to 65535"},
      {{"--port=99999999999"}, "from 1 to 65535"},
      {{"--duration=-1s"}, "--duration=-1s: "},
      {{"--json=maybe"}, "expected true or false"},
      {{"--pin="}, "expected a value"},
      {{"\x1b[2J"}, "unexpected argument '\\x1b[2J'"},
  };
  for (const auto& [args, message] : cases) {
    const Parsed parsed(args, /*accept_operands=*/false);
    EXPECT_EQ(parsed.exit_code, kExitUsage) << message;
    EXPECT_NE(parsed.err.find(message), std::string::npos) << parsed.err;
    EXPECT_EQ(parsed.out, "");
  }
}

TEST(CommandLine, HelpBeatsErrorsAndShowsDefaults) {
  const Parsed parsed({"--port=x", "-h"});
  EXPECT_EQ(parsed.exit_code, kExitSuccess);
  EXPECT_EQ(parsed.out, R"(Usage: baton try [FILE...]

Tries things.

Flags:
  --json                 print JSON
  --port=N               port (default: 80)
  --duration=TIME        how long (default: 5s)
  -h, --help             show this help

Examples:
  baton try --json
      for scripts
)");
}

TEST(EscapeForTerminal, KeepsPrintableText) {
  EXPECT_EQ(EscapeForTerminal("a\\b µs 名前 🧵"), "a\\b µs 名前 🧵");
}

TEST(EscapeForTerminal, EscapesControlsAndInvalidUtf8) {
  EXPECT_EQ(EscapeForTerminal({"\n\0\x7f", 3}), R"(\x0a\x00\x7f)");
  EXPECT_EQ(EscapeForTerminal("\xc2\x9b"), R"(\xc2\x9b)");          // CSI
  EXPECT_EQ(EscapeForTerminal("\xe2\x80\x8f"), R"(\xe2\x80\x8f)");  // RLM
  EXPECT_EQ(EscapeForTerminal("\xc0\xaf"), R"(\xc0\xaf)");          // overlong
  EXPECT_EQ(EscapeForTerminal("\xed\xa0\x80"), R"(\xed\xa0\x80)");  // surrogate
  EXPECT_EQ(EscapeForTerminal("x\xe5\x90"), R"(x\xe5\x90)");        // cut short
}

}  // namespace
}  // namespace baton::cli
