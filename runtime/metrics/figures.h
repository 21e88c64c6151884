// The fields of Stats, with their names and meanings.

#ifndef BATON_RUNTIME_METRICS_FIGURES_H_
#define BATON_RUNTIME_METRICS_FIGURES_H_

#include <cstdint>

#include "baton/stats.h"

namespace baton::internal {

struct Figure {
  const char* name;
  uint64_t Stats::*value;
  const char* meaning;
};

inline constexpr Figure kGauges[] = {
    {"slots", &Stats::slots, "how many fibers may run at once"},
    {"idle_slots", &Stats::idle_slots, "slots that are asleep"},
    {"spinners", &Stats::spinners, "slots that look for work on others"},
    {"threads", &Stats::threads, "threads that carry fibers or are spare"},
};

inline constexpr Figure kFibers[] = {
    {"unstarted", &Stats::unstarted, "fibers queued, with no thread yet"},
    {"runnable", &Stats::runnable, "fibers started, and queued for a slot"},
    {"running", &Stats::running, "fibers holding a slot"},
    {"waiting", &Stats::waiting, "fibers in one of baton's waits"},
    {"blocked", &Stats::blocked, "fibers in another call, without a slot"},
    {"computing", &Stats::computing, "fibers that compute without a slot"},
};

inline constexpr Figure kTotals[] = {
    {"spawned", &Stats::spawned, "fibers spawned"},
    {"started", &Stats::started, "fibers that got a thread"},
    {"finished", &Stats::finished, "fibers that ended"},
    {"handoffs", &Stats::handoffs, "slots passed from thread to thread"},
    {"steals", &Stats::steals, "fibers taken from another slot"},
    {"slot_wakes", &Stats::slot_wakes, "idle slots woken to look for work"},
    {"preemptions", &Stats::preemptions, "computing fibers that lost a slot"},
    {"signals", &Stats::signals, "preemption signals sent or armed"},
    {"retakes", &Stats::retakes, "slots taken from their holders"},
    {"sentinel_retakes", &Stats::sentinel_retakes, "retakes by an idle worker"},
    {"watchdog_wakeups", &Stats::watchdog_wakeups,
     "times that a watchdog looked at its slot"},
    {"threads_created", &Stats::threads_created, "threads created for fibers"},
    {"thread_limit_stalls", &Stats::thread_limit_stalls,
     "times that fibers began to queue at max_threads"},
    {"rseq_pushes", &Stats::rseq_pushes, "run-queue pushes through rseq"},
};

inline constexpr char kSpinMeaning[] =
    "time spent looking for work on other slots";

}  // namespace baton::internal

#endif  // BATON_RUNTIME_METRICS_FIGURES_H_
