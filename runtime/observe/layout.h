// Where the scheduler keeps what stats and dumps show.
//
// Every program that links baton has one Layout, to which an ELF note points.
// Notes are mapped into memory and survive `strip`, so another process finds it
// with nothing but the right to read this one. No thread here takes part, which
// is why that works on a hung process and costs a healthy one nothing.

#ifndef BATON_RUNTIME_OBSERVE_LAYOUT_H_
#define BATON_RUNTIME_OBSERVE_LAYOUT_H_

#include <cstdint>

namespace baton::internal {

// The note's content is the 32-bit distance from that content to the Layout.
inline constexpr char kLayoutNoteName[] = "baton";
inline constexpr uint32_t kLayoutNoteType = 1;

// An unsigned integer or a pointer inside a struct.
struct Field {
  // For the first element of an array.
  constexpr Field operator[](uint32_t index) const {
    return {offset + index * size, size};
  }

  uint32_t offset = 0;
  uint32_t size = 0;
};

struct Layout {
  // Fields may move freely. Raise this when the struct below changes.
  static constexpr uint64_t kVersion = 2;

  // That of this build.
  static constexpr Layout Describe();

  uint64_t version;
  const void* runtime_address;
  const void* services_address;  // Of the pointer to the first.

  struct {
    Field slot_count, slots_created, all_slots, workers, threads, spinners,
        shared_counters;
  } runtime;
  struct {
    Field word, counters;
  } slot;
  struct {
    Field values, queue_wait, queue_wait_nanos;
  } counters;
  struct {
    Field next_record, job, tid, state, reason, since, pulse, fiber_id,
        awaited_lock, ended_at;
  } worker;
  struct {
    Field id, name, role, cancelled, unfinished, parent, first_child,
        next_sibling, priority, stage;
  } node;
  struct {
    Field next, kind, group, connections;
  } service;
};

extern "C" const Layout baton_layout;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_OBSERVE_LAYOUT_H_
