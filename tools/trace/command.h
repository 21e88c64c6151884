// `baton trace`.

#ifndef BATON_TOOLS_TRACE_COMMAND_H_
#define BATON_TOOLS_TRACE_COMMAND_H_

#include "tools/cli/command_line.h"

namespace baton::trace {

int TraceMain(cli::CommandLine& line);

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_COMMAND_H_
