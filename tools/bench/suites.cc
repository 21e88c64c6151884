#include "tools/bench/suites.h"

#include "tools/bench/command.h"
#include "tools/bench/server/shedding.h"
#include "tools/bench/server/suite.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {

int BenchMain(cli::CommandLine& line) {
  static constexpr NamedSuite kSuites[] = {
      {"switch", "passing control between threads", SwitchSuite, true},
      {"spawn", "starting and finishing a task", SpawnSuite, true},
      {"forkjoin", "a tree of tasks that wait for their children",
       ForkJoinSuite},
      {"scaling", "CPU-bound work on more CPUs", ScalingSuite},
      {"sync", "mutexes and buffered channels", SyncSuite},
      {"locks", "contended locks against their standard twins", LocksSuite},
      {"executor", "in place of a thread pool", ExecutorSuite},
      {"preempt", "beside tasks that never yield", PreemptSuite},
      {"blocking", "tasks that block in the kernel", BlockingSuite},
      {"idle", "CPU time while every task sleeps", IdleSuite},
      {"server", "tail latency and CPU per request, on sockets", ServerSuite},
      {"shedding", "refusing work under overload", SheddingSuite},
      {"memory", "the size of a fiber", MemorySuite},
      {"growth", "cost at ten times the usual size", GrowthSuite},
      {"traced", "the tracer against the clock, and what is always on",
       TracedSuite},
  };
  return RunBenchCommand(line, kSuites);
}

}  // namespace baton::bench
