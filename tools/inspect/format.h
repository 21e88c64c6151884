// Stats and dumps as text and JSON. Each result ends with a newline.

#ifndef BATON_TOOLS_INSPECT_FORMAT_H_
#define BATON_TOOLS_INSPECT_FORMAT_H_

#include <string>

#include "absl/time/time.h"
#include "baton/stats.h"
#include "runtime/observe/dump.h"

namespace baton::inspect {

std::string StatsText(const Stats& stats);
std::string StatsJson(const Stats& stats);  // One line.

// A table with a row for each interval.
std::string RatesHeading();
std::string RatesRow(const Stats& before, const Stats& after,
                     absl::Duration elapsed);

std::string DumpJson(const internal::Dump& dump);

}  // namespace baton::inspect

#endif  // BATON_TOOLS_INSPECT_FORMAT_H_
