#ifndef BATON_TOOLS_DOCTOR_COMMAND_H_
#define BATON_TOOLS_DOCTOR_COMMAND_H_

#include "tools/cli/command_line.h"

namespace baton::doctor {

// `baton doctor`.
int DoctorMain(cli::CommandLine& line);

}  // namespace baton::doctor

#endif  // BATON_TOOLS_DOCTOR_COMMAND_H_
