#include "runtime/observe/dump.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/internal/lock_word.h"
#include "kernel_shim/clock.h"
#include "runtime/core/worker.h"
#include "runtime/observe/names.h"
#include "runtime/observe/stats.h"
#include "runtime/task/service.h"
#include "runtime/wait/node.h"

namespace baton::internal {
namespace {

constexpr size_t kLongestName = 255;
constexpr size_t kDeepestIndent = 32;
constexpr char kUnstarted[] = "unstarted";

const char* FiberStateName(uint64_t state) {
  static constexpr const char* kNames[] = {"starting", "running",   "runnable",
                                           "waiting",  "preempted", "blocking",
                                           "retaken"};
  static_assert(std::size(kNames) ==
                static_cast<size_t>(FiberState::kRetaken) + 1);
  return state < std::size(kNames) ? kNames[state] : "unknown";
}

const char* PriorityName(uint64_t priority) {
  return Priority(priority) == Priority::kHigh         ? "high"
         : Priority(priority) == Priority::kBackground ? "background"
                                                       : "normal";
}

// A Serve's connections are idle but for those that have a handler.
void CountIdleConnections(std::vector<DumpEntry>& entries) {
  DumpEntry* root = nullptr;
  for (DumpEntry& entry : entries) {
    if (entry.depth == 0) {
      root = &entry;
      root->idle_connections = root->connections.value_or(0);
    } else if (entry.depth == 1 && root->idle_connections != 0 &&
               entry.state != "finished") {
      --root->idle_connections;
    }
  }
}

class TreeReader {
 public:
  TreeReader(const Layout& layout, ProcessMemory& memory)
      : layout_(layout), memory_(memory) {}

  std::vector<DumpEntry> Read() {
    ForEachWorker(layout_, memory_,
                  [&](uint64_t worker) { AddThread(worker); });
    AddServices();
    // Each loop also visits the nodes that it adds.
    for (size_t i = 0; i < nodes_.size() && i < 10 * Dump::kLimit; ++i) {
      Add(nodes_[i].parent);
    }
    for (size_t i = 0; i < nodes_.size(); ++i) AddChildren(nodes_[i].address);
    return InTreeOrder();
  }

 private:
  struct Found {
    uint64_t address;
    uint64_t parent;
    bool hidden;
    DumpEntry entry;
  };

  // Null for a null address. Valid until the next call.
  DumpEntry* Add(uint64_t node) {
    if (node == 0) return nullptr;
    const auto [known, is_new] = index_.try_emplace(node, nodes_.size());
    if (is_new) {
      const auto& fields = layout_.node;
      const auto role = Node::Role(memory_.Load(node, fields.role));
      DumpEntry entry = {
          .id = memory_.Load(node, fields.id),
          .state = role == Node::Role::kGroup                   ? "group"
                   : memory_.Load(node, fields.unfinished) == 0 ? "finished"
                                                                : kUnstarted,
          .priority = PriorityName(memory_.Load(node, fields.priority)),
          .cancelled = memory_.Load(node, fields.cancelled) != 0};
      if (entry.state == kUnstarted &&
          Job::Stage(memory_.Load(node, fields.stage)) == Job::Stage::kHeld) {
        entry.detail = "max_concurrency";
      }
      const uint64_t parent = memory_.Load(node, fields.parent);
      entry.name =
          memory_.LoadString(memory_.Load(node, fields.name), kLongestName);
      nodes_.push_back(
          {node, parent, role == Node::Role::kHidden, std::move(entry)});
    }
    return &nodes_[known->second].entry;
  }

  void AddThread(uint64_t worker) {
    const auto& fields = layout_.worker;
    const uint64_t state = memory_.Load(worker, fields.state);
    const uint64_t reason = memory_.Load(worker, fields.reason);
    const uint64_t since = memory_.Load(worker, fields.since);
    const uint64_t tid = memory_.Load(worker, fields.tid);
    if (FiberState(state) == FiberState::kNone) return;
    DumpEntry* entry = Add(memory_.Load(worker, fields.job));
    if (entry == nullptr) return;
    entry->state = FiberStateName(state);
    entry->tid = tid;
    entry->time_in_state = absl::Nanoseconds(now_ - std::min(now_, since));
    if (FiberState(state) == FiberState::kWaiting) {
      entry->reason = WaitReasonName(reason);
    }
    entry->end_stamp = worker + fields.ended_at.offset;
    const uint64_t pulse = memory_.Load(worker, fields.pulse);
    const bool judged =
        FiberState(state) == FiberState::kRetaken && pulse != Pulse::kUnknown;
    entry->detail = !judged                   ? ""
                    : pulse == Pulse::kAsleep ? "blocked"
                                              : "computing";
    entry->lock = memory_.Load(worker, fields.awaited_lock);
    if (entry->lock != 0 && (WaitReason(reason) == WaitReason::kMutex ||
                             WaitReason(reason) == WaitReason::kSharedMutex)) {
      AddHolder(*entry);
    }
  }

  void AddHolder(DumpEntry& waiter) {
    const uint64_t word = memory_.Load(waiter.lock, {.size = sizeof(word)});
    waiter.holder = {.tid = lock_word::ThreadOf(word),
                     .readers = lock_word::Readers(word)};
    const uint64_t worker = lock_word::WorkerOf(word);
    if (worker == 0) return;
    waiter.holder.id = memory_.Load(worker, layout_.worker.fiber_id);
    waiter.holder.tid = memory_.Load(worker, layout_.worker.tid);
    const uint64_t job = memory_.Load(worker, layout_.worker.job);
    waiter.holder.name =
        memory_.LoadString(memory_.Load(job, layout_.node.name), kLongestName);
  }

  void AddServices() {
    const auto& fields = layout_.service;
    uint64_t service =
        memory_.Load(reinterpret_cast<uint64_t>(layout_.services_address),
                     {.size = sizeof(service)});
    // Only a corrupt process has a cycle.
    for (std::unordered_set<uint64_t> seen;
         service != 0 && seen.size() < Dump::kLimit &&
         seen.insert(service).second;
         service = memory_.Load(service, fields.next)) {
      DumpEntry* group = Add(memory_.Load(service, fields.group));
      if (group != nullptr &&
          Service::Kind(memory_.Load(service, fields.kind)) ==
              Service::Kind::kServe) {
        group->connections = memory_.Load(service, fields.connections);
      }
    }
  }

  void AddChildren(uint64_t parent) {
    const auto& fields = layout_.node;
    const uint64_t first = memory_.Load(parent, fields.first_child);
    // A child that has gone meanwhile leads elsewhere, and ends the walk.
    for (uint64_t child = first;
         child != 0 && children_seen_ < Dump::kLimit &&
         memory_.Load(child, fields.parent) == parent;) {
      ++children_seen_;
      const uint64_t next = memory_.Load(child, fields.next_sibling);
      Add(child);
      child = next == first ? 0 : next;
    }
  }

  // Zero for a root. Hidden nodes that have children do not nest.
  uint64_t ShownParent(const Found& node) const {
    auto parent = index_.find(node.parent);
    if (parent != index_.end() && nodes_[parent->second].hidden) {
      parent = index_.find(nodes_[parent->second].parent);
    }
    return parent != index_.end() ? parent->first : 0;
  }

  std::vector<DumpEntry> InTreeOrder() {
    for (Found& node : nodes_) node.parent = ShownParent(node);
    // Siblings are pushed in reverse, so that the oldest is popped first.
    std::ranges::stable_sort(nodes_, std::greater(),
                             [](const Found& node) { return node.entry.id; });
    std::unordered_map<uint64_t, std::vector<Found*>> children;
    for (Found& node : nodes_) {
      if (!node.hidden) children[node.parent].push_back(&node);
    }
    std::vector<DumpEntry> entries;
    for (std::vector<Found*> stack = children[0]; !stack.empty();) {
      Found* const node = stack.back();
      stack.pop_back();
      for (Found* child : children[node->address]) {
        child->entry.depth = node->entry.depth + 1;
        stack.push_back(child);
      }
      entries.push_back(std::move(node->entry));
    }
    return entries;
  }

  const Layout& layout_;
  ProcessMemory& memory_;
  const uint64_t now_ = kernel::Now();
  std::vector<Found> nodes_;
  std::unordered_map<uint64_t, size_t> index_;  // Into nodes_, by address.
  size_t children_seen_ = 0;
};

// To three digits or so.
std::string RoughDuration(absl::Duration duration) {
  absl::Duration unit = absl::Microseconds(1);
  while (unit < absl::Seconds(1) && duration >= unit * 1000) unit *= 10;
  return absl::FormatDuration(absl::Trunc(duration, unit));
}

bool AreUnstartedTwins(const DumpEntry& a, const DumpEntry& b) {
  return a.state == kUnstarted && b.state == kUnstarted && a.depth == b.depth &&
         a.name == b.name && a.cancelled == b.cancelled &&
         a.detail == b.detail && a.priority == b.priority;
}

using Escaper = absl::FunctionRef<std::string(std::string_view)>;

std::string Label(uint64_t id, const std::string& name, Escaper escape) {
  const std::string number = id != 0 ? absl::StrCat("#", id) : "+";
  return name.empty() ? number
                      : absl::StrCat(number, " \"", escape(name), "\"");
}

// What follows an entry's label.
std::string Remarks(const DumpEntry& entry, Escaper escape) {
  std::string text;
  if (entry.priority != "normal")
    absl::StrAppend(&text, " (", entry.priority, ")");
  if (entry.cancelled) text += " (cancelled)";
  if (entry.connections) {
    absl::StrAppend(&text, ": ", entry.idle_connections, " of ",
                    *entry.connections, " connections idle");
  }
  if (entry.lock == 0) return text;
  absl::StrAppend(&text, ": lock 0x", absl::Hex(entry.lock));
  const auto& [id, name, tid, readers] = entry.holder;
  if (id != 0)
    return absl::StrCat(text, " is held by ", Label(id, name, escape));
  if (tid != 0) return absl::StrCat(text, " is held by thread ", tid);
  return readers != 0 ? absl::StrCat(text, " has ", readers,
                                     readers == 1 ? " reader" : " readers")
                      : text;
}

}  // namespace

Dump ReadDump(const Layout& layout, ProcessMemory& memory) {
  Dump dump = {.entries = TreeReader(layout, memory).Read()};
  CountIdleConnections(dump.entries);
  const uint64_t unstarted = ReadStats(layout, memory).unstarted;
  // Stats do not count those that are held back.
  const uint64_t listed =
      std::ranges::count_if(dump.entries, [](const DumpEntry& entry) {
        return entry.state == kUnstarted && entry.detail.empty();
      });
  dump.unlisted = unstarted - std::min(unstarted, listed);
  return dump;
}

std::string FormatDump(
    const Dump& dump, absl::FunctionRef<std::string(std::string_view)> escape) {
  constexpr char kRow[] = "%8s  %-26s %9s  %s\n";
  std::string out = absl::StrFormat(kRow, "TID", "STATE", "FOR", "FIBER");
  const std::vector<DumpEntry>& entries = dump.entries;
  for (size_t i = 0; i < entries.size(); ++i) {
    const DumpEntry& entry = entries[i];
    std::string label(2 * std::min(entry.depth, kDeepestIndent), ' ');
    label += Label(entry.id, entry.name, escape) + Remarks(entry, escape);

    const size_t first = i;
    while (i + 1 < entries.size() && AreUnstartedTwins(entry, entries[i + 1]))
      ++i;
    if (i > first) absl::StrAppend(&label, " and ", i - first, " more");

    const bool has_thread = entry.tid != 0;
    const std::string more = entry.reason + entry.detail;
    absl::StrAppendFormat(
        &out, kRow, has_thread ? absl::StrCat(entry.tid) : "",
        more.empty() ? entry.state : absl::StrCat(entry.state, ": ", more),
        has_thread ? RoughDuration(entry.time_in_state) : "", label);
  }
  if (dump.unlisted != 0) {
    absl::StrAppendFormat(&out, kRow, "", kUnstarted, "",
                          absl::StrCat(dump.unlisted, " more"));
  }
  return out;
}

std::string DumpFibers() {
  ProcessMemory memory(getpid());
  const Dump dump = ReadDump(baton_layout, memory);
  if (memory.error() != 0) {
    return absl::StrCat(
        "no dump: process_vm_readv: ", std::strerror(memory.error()), "\n");
  }
  return FormatDump(dump, [](std::string_view name) {
    return absl::CHexEscape(std::string(name));
  });
}

}  // namespace baton::internal
