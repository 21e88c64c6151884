#include "tools/bench/server/table.h"

#include <sys/mman.h>

#include <memory>
#include <new>
#include <utility>

namespace baton::bench {
namespace {

// Samples are taken in forked processes, so their count is in shared memory.
std::shared_ptr<uint64_t> NewSampleCount() {
  void* page = mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<uint64_t*>(page),
          [](uint64_t* count) { munmap(count, sizeof(*count)); }};
}

}  // namespace

void AddServerTable(Suite& suite, Table table, const Models& models,
                    const MeasureModel& measure) {
  table.timeout = absl::Seconds(60);
  for (const ServerModel& model : models) {
    table.rows.push_back(
        {.name = model.name,
         .run = [model, measure,
                 count = NewSampleCount()] { return measure(model, ++*count); },
         .prepare = model.prepare});
  }
  suite.tables.push_back(std::move(table));
}

}  // namespace baton::bench
