#include "tools/bench/server/loads.h"

namespace baton::bench {

Mix MixedJobs() {
  return {kShortJob, {{10, {.cpu_us = 3000}}, {10, {.block_us = 5000}}}};
}

std::vector<Load> MatrixLoads() {
  const Mix mixed = MixedJobs();
  const Mix block_compute = {
      kShortJob,
      {{10, {.cpu_us = 3000, .block_us = 1000, .block_first = true}}}};
  const Mix database = {
      kShortJob,
      {{500, {.cpu_us = 5, .block_us = 300, .block_first = true, .calls = 2}}}};
  const Mix decades = {kShortJob,
                       {{150, {.cpu_us = 15}},
                        {80, {.cpu_us = 50}},
                        {30, {.cpu_us = 150}},
                        {12, {.cpu_us = 500}},
                        {5, {.cpu_us = 1500}},
                        {2, {.cpu_us = 5000}}}};
  const Mix medium = {
      kShortJob,
      {{30, {.cpu_us = 300}}, {20, {.cpu_us = 600}}, {10, {.cpu_us = 1000}}}};
  return {
      {"mixed-8000",
       "1% compute 3 ms and 1% block 5 ms",
       8000,
       mixed,
       {},
       0.5,
       "sweep-mixed"},
      {"block-compute",
       "1% block 1 ms and then compute 3 ms",
       8000,
       block_compute,
       {},
       0.5,
       "sweep-block-compute"},
      {"mixed-13000", "the mixed load, at a higher rate", 13000, mixed},
      {"neighbour",
       "the mixed load, while another process spins on the CPU",
       4000,
       mixed,
       {.beside = Beside::kSpinningProcess}},
      {"quota",
       "the mixed load, with a quota of one CPU out of two",
       6000,
       mixed,
       {.cpus = 2, .quota = 1}},
      {"database",
       "half make two calls that block 300 µs",
       4000,
       database,
       {},
       1.2},
      {"short-only", "none is long", 8000, {kShortJob}, {}, 1.2},
      {"decades", "28% compute from 15 µs to 5 ms, the longer the rarer", 8000,
       decades},
      {"medium", "6% compute from 300 µs to 1 ms", 8000, medium},
      {"compaction-fiber",
       "block-compute, beside a fiber (for peers, a thread) that computes 2 "
       "ms, calls fsync and repeats",
       4000,
       block_compute,
       {.beside = Beside::kCompactionFiber}},
      {"compaction-thread",
       "the same, with that job on a plain thread",
       4000,
       block_compute,
       {.beside = Beside::kCompactionThread}},
      {"two-servers",
       "the mixed load, shared by two servers on one CPU",
       8000,
       mixed,
       {.servers = 2}},
      {"two-slots", "the mixed load, on two CPUs", 14000, mixed, {.cpus = 2}},
  };
}

}  // namespace baton::bench
