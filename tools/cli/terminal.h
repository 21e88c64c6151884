// Printing text that somebody else chose, such as a fiber's name.

#ifndef BATON_TOOLS_CLI_TERMINAL_H_
#define BATON_TOOLS_CLI_TERMINAL_H_

#include <string>
#include <string_view>

namespace baton::cli {

// Returns `text` as one line that a terminal will show and not obey. Printable
// UTF-8 is kept. Each byte of a control character, of a character that reorders
// or breaks lines, or of invalid UTF-8 becomes \xNN.
std::string EscapeForTerminal(std::string_view text);

}  // namespace baton::cli

#endif  // BATON_TOOLS_CLI_TERMINAL_H_
