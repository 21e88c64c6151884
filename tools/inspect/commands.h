// `baton stats` and `baton dump`.

#ifndef BATON_TOOLS_INSPECT_COMMANDS_H_
#define BATON_TOOLS_INSPECT_COMMANDS_H_

#include "tools/cli/command_line.h"

namespace baton::inspect {

int StatsMain(cli::CommandLine& line);
int DumpMain(cli::CommandLine& line);

}  // namespace baton::inspect

#endif  // BATON_TOOLS_INSPECT_COMMANDS_H_
