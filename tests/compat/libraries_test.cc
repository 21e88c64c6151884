// Programs that use real libraries, on threads and on fibers. jemalloc is the
// allocator of them all.

#include <Python.h>

#define GC_THREADS
#define GC_NO_THREAD_REDIRECTS
#include <gc.h>
#include <jemalloc/jemalloc.h>
#include <sqlite3.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/compat/differential.h"
#include "tests/support/runtime.h"

// What GCC makes of `#pragma omp parallel`, so that any compiler gets libgomp.
extern "C" {
void GOMP_parallel(void (*body)(void*), void* data, unsigned threads,
                   unsigned flags);
void GOMP_barrier();
int omp_get_num_procs();
int omp_get_thread_num();
}

namespace baton::test {
namespace {

void RunPython(const char* code) {
  const PyGILState_STATE state = PyGILState_Ensure();
  EXPECT_EQ(PyRun_SimpleString(code), 0);
  PyGILState_Release(state);
}

// Returns without the interpreter's lock.
PyThreadState* StartPython(const char* code) {
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.site_import = 0;
  // Or it would take its library from whichever python3 is first on PATH.
  PyConfig_SetString(&config, &config.program_name, L"/usr/bin/python3");
  EXPECT_FALSE(PyStatus_Exception(Py_InitializeFromConfig(&config)));
  PyRun_SimpleString(code);
  return PyEval_SaveThread();
}

TEST(Python, TasksShareTheInterpreterAndKeepTheirLocals) {
  ExpectAlike(
      [](Crew& crew) {
        PyThreadState* const main = StartPython(R"(
import _thread, time
local, lock, sums = _thread._local(), _thread.allocate_lock(), []
def task():
    assert not hasattr(local, 'total')
    local.total = 0
    for _ in range(5):
        local.total += sum(range(20000))
        with lock:
            time.sleep(0.0002)
    sums.append(local.total)
)");
        for (int round = 0; round < 2; ++round) {
          crew.Run(6, [](int) { RunPython("task()"); });
        }
        PyEval_RestoreThread(main);
        PyRun_SimpleString("print(len(sums), set(sums), end=';', flush=True)");
        Say("finalized", Py_FinalizeEx());
      },
      "12 {999950000};finalized 0;");
}

#if PY_VERSION_HEX < 0x030d0800  // Later ones have such a thread hang instead.
TEST(Python, EndsATaskThatWantsTheInterpreterAfterItsEnd) {
  ExpectAlike(
      [](Crew& crew) {
        PyThreadState* const main = StartPython("import time");
        std::atomic<bool> started = false;
        crew.Go([&] {
          PyGILState_Ensure();
          started = true;
          PyRun_SimpleString("while True: time.sleep(0.001)");
          Say("returned;");
        });
        Await([&] { return started.load(); });
        PyEval_RestoreThread(main);
        Say("finalized", Py_FinalizeEx());
        crew.Join();  // Python has called pthread_exit in it.
        crew.Run(1, [](int) { Say("later;"); });
      },
      "finalized 0;later;");
}
#endif

struct Cell {
  Cell* next;
  int64_t value;
};

// It stops every registered thread by a signal, and scans its stack.
TEST(Collector, FreesGarbageAndNothingThatATaskHolds) {
  ExpectAlike(
      [](Crew& crew) {
        GC_INIT();
        GC_allow_register_threads();
        std::atomic<int> whole = 0;
        crew.Run(6, [&](int task) {
          GC_stack_base base;
          GC_get_stack_base(&base);
          GC_register_my_thread(&base);
          for (int round = 0; round < 10; ++round) {
            Cell* list = nullptr;
            for (int i = 0; i < 5000; ++i) {
              list = new (GC_MALLOC(sizeof(Cell))) Cell{list, task};
            }
            Crew::Stir();
            if (round == task) GC_gcollect();
            int cells = 0;
            for (; list != nullptr && list->value == task; list = list->next) {
              ++cells;
            }
            whole += cells == 5000;
          }
          GC_unregister_my_thread();
        });
        Say("whole", whole);
        Say("collected", GC_get_gc_no() >= 6);
      },
      "whole 60;collected 1;");
}

TEST(OpenMp, EachTaskHasATeamOfItsOwn) {
  ExpectAlike(
      [](Crew& crew) {
        std::atomic<int> sum = 0;
        const auto member = [](void* total) {
          GOMP_barrier();
          *static_cast<std::atomic<int>*>(total) += omp_get_thread_num();
        };
        crew.Run(3, [&](int) {
          for (int region = 0; region < 4; ++region) {
            GOMP_parallel(member, &sum, 3, 0);
            Crew::Stir();
          }
        });
        Say("sum", sum);
      },
      "sum 36;");
}

ISOLATED_TEST(OpenMp, ATeamHasAllOfTheProcesssCpus) {
  static const int cpus = omp_get_num_procs();
  InFiber([] {
    GOMP_parallel([](void*) { EXPECT_EQ(omp_get_num_procs(), cpus); }, nullptr,
                  0, 0);
  });
}

// With a connection of its own, which sleeps while another has the file locked.
void RunSql(const std::string& path, const std::string& sql) {
  sqlite3* database = nullptr;
  sqlite3_open(path.c_str(), &database);
  sqlite3_busy_handler(
      database, [](void*, int) { return usleep(200) == 0 ? 1 : 0; }, nullptr);
  const auto print = [](void*, int, char** values, char** names) {
    Say(names[0], std::atoi(values[0]));
    return 0;
  };
  EXPECT_EQ(sqlite3_exec(database, ("PRAGMA synchronous = OFF;" + sql).c_str(),
                         print, nullptr, nullptr),
            SQLITE_OK)
      << sqlite3_errmsg(database);
  sqlite3_close(database);
}

TEST(Sqlite, TransactionsOfManyTasksAreAllKept) {
  ExpectAlike(
      [](Crew& crew) {
        const std::string path =
            testing::TempDir() + "/" + std::to_string(getpid()) + ".db";
        RunSql(path, "CREATE TABLE t(n); INSERT INTO t VALUES(0)");
        crew.Run(6, [&](int) {
          for (int i = 0; i < 10; ++i) {
            RunSql(path, "BEGIN IMMEDIATE; UPDATE t SET n = n + 1; COMMIT");
            Crew::Stir();
          }
        });
        RunSql(path, "SELECT n FROM t");
        unlink(path.c_str());
      },
      "n 60;");
}

uint64_t AllocatedByThisThread() {
  uint64_t bytes = 0;
  size_t size = sizeof bytes;
  EXPECT_EQ(mallctl("thread.allocated", &bytes, &size, nullptr, 0), 0);
  return bytes;
}

TEST(Jemalloc, CountsEachTasksOwnBlocksAndAnyTaskMayFreeThem) {
  ExpectAlike(
      [](Crew& crew) {
        constexpr int kTasks = 6, kBlocks = 2000, kSize = 256;
        std::vector<std::vector<int*>> blocks(kTasks,
                                              std::vector<int*>(kBlocks));
        std::atomic<int> exact = 0, intact = 0;
        crew.Run(kTasks, [&](int task) {
          const uint64_t before = AllocatedByThisThread();
          for (int i = 0; i < kBlocks; ++i) {
            blocks[task][i] = new (std::malloc(kSize)) int(task);
            if (i % 500 == 0) Crew::Stir();
          }
          exact += AllocatedByThisThread() - before == kBlocks * kSize;
        });
        crew.Run(kTasks, [&](int task) {
          const int other = (task + 1) % kTasks;
          for (int* block : blocks[other]) {
            intact += *block == other;
            std::free(block);
          }
        });
        Say("exact", exact);
        Say("intact", intact);
      },
      "exact 6;intact 12000;");
}

}  // namespace
}  // namespace baton::test
