#ifndef BATON_TOOLS_SERVE_COMMAND_H_
#define BATON_TOOLS_SERVE_COMMAND_H_

#include "tools/cli/command_line.h"

namespace baton::serve {

// `baton serve`.
int ServeMain(cli::CommandLine& line);

}  // namespace baton::serve

#endif  // BATON_TOOLS_SERVE_COMMAND_H_
