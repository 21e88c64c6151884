#include "tools/bench/output/text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tools/bench/output/grid.h"
#include "tools/cli/terminal.h"

namespace baton::bench {
namespace {

// Keeps a message from steering the terminal or breaking out of its cell.
std::string Plain(std::string_view text) {
  std::string plain;
  for (const char c : cli::EscapeForTerminal(text)) {
    if (c == '|' || c == '<') plain += '\\';
    plain += c;
  }
  return plain;
}

// Names go to the left and figures to the right.
std::string Line(const std::vector<std::string>& cells,
                 const std::vector<size_t>& widths) {
  std::string line = "|";
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::string text = Plain(cells[i]);
    const std::string padding(widths[i] - TextWidth(text), ' ');
    absl::StrAppend(&line, " ", i == 0 ? text + padding : padding + text, " |");
  }
  return line + "\n";
}

std::string GridToText(const Grid& grid) {
  std::vector<size_t> widths(grid.cells.front().size());
  for (const auto& row : grid.cells) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], TextWidth(Plain(row[i])));
    }
  }
  std::string text;
  if (grid.cells.size() > 1) {
    text = "\n" + Line(grid.cells.front(), widths) + "|";
    for (size_t i = 0; i < widths.size(); ++i) {
      absl::StrAppend(&text, std::string(widths[i] + 1, '-'),
                      i == 0 ? "-|" : ":|");
    }
    text += "\n";
    for (size_t i = 1; i < grid.cells.size(); ++i) {
      text += Line(grid.cells[i], widths);
    }
  }
  if (!grid.notes.empty()) text += "\n";
  for (const std::string& note : grid.notes) {
    absl::StrAppend(&text, "- ", Plain(note), "\n");
  }
  return text;
}

}  // namespace

size_t TextWidth(std::string_view text) {
  return static_cast<size_t>(std::count_if(
      text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; }));
}

std::string FactsToText(const std::vector<Fact>& facts) {
  std::string text;
  for (const Fact& fact : facts) {
    absl::StrAppend(&text, "- ", fact.name, ": ", Plain(fact.value), "\n");
  }
  return text;
}

std::string SuiteToText(const SuiteResult& suite) {
  std::string text =
      absl::StrCat("\n### ", suite.name, ": ", Plain(suite.summary), "\n");
  for (const TableResult& table : suite.tables) {
    absl::StrAppend(&text, "\n", Plain(table.title), "\n",
                    GridToText(TableGrid(table)));
  }
  return text + GridToText(TargetGrid(suite));
}

}  // namespace baton::bench
