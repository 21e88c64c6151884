#ifndef BATON_RUNTIME_IO_FD_TABLE_H_
#define BATON_RUNTIME_IO_FD_TABLE_H_

#include <array>
#include <atomic>
#include <memory>

namespace baton::internal {

// A record for each file descriptor number, made on demand and never moved or
// freed. The kernel hands out the lowest free number, so the table stays dense
// and needs no free list. Any thread may call it; it takes no lock.
template <class Record>
class FdTable {
 public:
  static constexpr int kLimit = 1 << 24;

  // `fd` must be below kLimit. May allocate.
  Record& Ensure(int fd) {
    std::atomic<Chunk*>& chunk = chunks_[fd / kChunkSize];
    if (chunk.load(std::memory_order_acquire) == nullptr) {
      auto fresh = std::make_unique<Chunk>();
      Chunk* none = nullptr;
      // Release, with the acquire in Get: the records are constructed.
      if (chunk.compare_exchange_strong(none, fresh.get(),
                                        std::memory_order_acq_rel)) {
        static_cast<void>(fresh.release());
      }
    }
    return Get(fd);
  }

  // `fd` must have been passed to Ensure. Safe in a signal handler.
  Record& Get(int fd) {
    Chunk* chunk = chunks_[fd / kChunkSize].load(std::memory_order_acquire);
    return (*chunk)[fd % kChunkSize];
  }

  // Visits every record that there is, and so some that were never used.
  template <class Visit>
  void ForEach(Visit visit) {
    for (std::atomic<Chunk*>& entry : chunks_) {
      if (Chunk* chunk = entry.load(std::memory_order_acquire)) {
        for (Record& record : *chunk) visit(record);
      }
    }
  }

 private:
  static constexpr int kChunkSize = 512;
  using Chunk = std::array<Record, kChunkSize>;

  std::array<std::atomic<Chunk*>, kLimit / kChunkSize> chunks_{};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_FD_TABLE_H_
