// Prometheus's text format, for this process or another.

#ifndef BATON_RUNTIME_METRICS_PROMETHEUS_H_
#define BATON_RUNTIME_METRICS_PROMETHEUS_H_

#include <string>

#include "baton/stats.h"

namespace baton::internal {

std::string StatsPrometheus(const Stats& stats);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_METRICS_PROMETHEUS_H_
