#include "tools/bench/server/heartbeat.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <ctime>

namespace baton::bench {
namespace {

constexpr int64_t kPeriodNs = 250'000;
constexpr int64_t kLateNs = 150'000;
constexpr size_t kRingBytes = 256 << 10;

size_t MappedBytes() { return kRingBytes + getpagesize(); }

// Records are aligned to 8 bytes, so no field of that size wraps around.
template <class Field>
Field ReadField(const perf_event_mmap_page* ring, uint64_t position) {
  Field field;
  std::memcpy(&field,
              reinterpret_cast<const char*>(ring) + ring->data_offset +
                  position % kRingBytes,
              sizeof(field));
  return field;
}

}  // namespace

Heartbeat::Heartbeat(int cpu) {
  perf_event_attr event{};
  event.size = sizeof(event);
  event.type = PERF_TYPE_SOFTWARE;
  event.config = PERF_COUNT_SW_CPU_CLOCK;
  event.sample_period = kPeriodNs;
  event.sample_type = PERF_SAMPLE_TIME;
  event.use_clockid = 1;
  event.clockid = CLOCK_MONOTONIC;
  const auto fd = static_cast<int>(
      syscall(SYS_perf_event_open, &event, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC));
  if (fd < 0) return;
  void* const ring =
      mmap(nullptr, MappedBytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);  // The mapping keeps the event.
  if (ring != MAP_FAILED) ring_ = static_cast<perf_event_mmap_page*>(ring);
}

Heartbeat::~Heartbeat() {
  if (ring_ != nullptr) munmap(ring_, MappedBytes());
}

void Heartbeat::TakeStalls(std::vector<Interval>& stalls) {
  if (ring_ == nullptr) return;
  const uint64_t head = std::atomic_ref(ring_->data_head).load();
  for (uint64_t at = ring_->data_tail; at < head;) {
    const auto header = ReadField<perf_event_header>(ring_, at);
    int64_t beat_ns = 0;  // After lost or throttled notes, a gap means nothing.
    if (header.type == PERF_RECORD_SAMPLE) {
      beat_ns = ReadField<int64_t>(ring_, at + sizeof(header));
    }
    if (last_beat_ns_ != 0 && beat_ns - last_beat_ns_ > kPeriodNs + kLateNs) {
      stalls.push_back({last_beat_ns_, beat_ns});
    }
    last_beat_ns_ = beat_ns;
    at += header.size;
  }
  std::atomic_ref(ring_->data_tail).store(head);
}

}  // namespace baton::bench
