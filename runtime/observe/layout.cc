#include "runtime/observe/layout.h"

#include <cstddef>
#include <utility>

#include "runtime/core/runtime.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/service.h"
#include "runtime/wait/node.h"

// Derived structs are not standard-layout, but have no virtual base.
#pragma GCC diagnostic ignored "-Winvalid-offsetof"

#define BATON_FIELD(type, member) \
  Field { offsetof(type, member), sizeof(std::declval<type>().member) }
// The first of an array of words.
#define BATON_WORDS(type, member) \
  Field { offsetof(type, member), sizeof(uint64_t) }

namespace baton::internal {

static_assert(sizeof(void*) == sizeof(uint64_t));
static_assert(sizeof(List<Node>) == sizeof(Node*), "it is read as its head");

constexpr Layout Layout::Describe() {
  return {
      .version = kVersion,
      .runtime_address = &internal::runtime,
      .services_address = &services,
      .runtime = {.slot_count = BATON_FIELD(Runtime, slot_count),
                  .slots_created = BATON_FIELD(Runtime, slots_created),
                  .all_slots = BATON_WORDS(Runtime, all_slots),
                  .workers = BATON_FIELD(Runtime, workers),
                  .threads = BATON_FIELD(Runtime, threads),
                  .spinners = BATON_FIELD(Runtime, spinners),
                  .shared_counters = BATON_FIELD(Runtime, shared_counters)},
      .slot = {.word = BATON_FIELD(Slot, word),
               .counters = BATON_FIELD(Slot, counters)},
      .counters = {.values = BATON_WORDS(Counters, values_),
                   .queue_wait = BATON_WORDS(Counters, queue_wait_),
                   .queue_wait_nanos =
                       BATON_FIELD(Counters, queue_wait_nanos_)},
      .worker = {.next_record = BATON_FIELD(Worker, next_record),
                 .job = BATON_FIELD(Worker, job),
                 .tid = BATON_FIELD(Worker, tid),
                 .state = BATON_FIELD(Worker, state),
                 .reason = BATON_FIELD(Worker, reason),
                 .since = BATON_FIELD(Worker, since),
                 .pulse = BATON_FIELD(Worker, seen),
                 .fiber_id = BATON_FIELD(Worker, fiber_id),
                 .awaited_lock = BATON_FIELD(Worker, awaited_lock),
                 .ended_at = BATON_FIELD(Worker, ended_at)},
      .node = {.id = BATON_FIELD(Node, id),
               .name = BATON_FIELD(Node, name),
               .role = BATON_FIELD(Node, role),
               .cancelled = BATON_FIELD(Node, cancelled),
               .unfinished = BATON_FIELD(Node, unfinished),
               .parent = BATON_FIELD(Node, parent),
               .first_child = BATON_FIELD(Node, children),
               .next_sibling = BATON_FIELD(Node, links.next),
               .priority = BATON_FIELD(Node, priority),
               .stage = BATON_FIELD(Node, stage)},
      .service = {.next = BATON_FIELD(Service, next),
                  .kind = BATON_FIELD(Service, kind),
                  .group = BATON_FIELD(Service, group),
                  .connections = BATON_FIELD(Service, connections)},
  };
}

[[gnu::used]] constinit const Layout baton_layout = Layout::Describe();

// This file draws the scheduler into every program, and gold fails to link if
// it then discards code that holds a probe.
[[gnu::used, gnu::retain]] static constexpr auto* kKeepScheduler = &Submit;

// The sizes of the name and the content; kLayoutNoteType; kLayoutNoteName.
asm(R"(
  .pushsection .note.baton, "a", %note
  .balign 4
  .long 6, 4, 1
  .asciz "baton"
  .balign 4
  .long baton_layout - .
  .popsection
)");

}  // namespace baton::internal
