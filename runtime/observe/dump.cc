#include "runtime/observe/dump.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <unordered_map>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernel_shim/clock.h"
#include "runtime/core/worker.h"
#include "runtime/observe/names.h"
#include "runtime/observe/stats.h"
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

class TreeReader {
 public:
  TreeReader(const Layout& layout, ProcessMemory& memory)
      : layout_(layout), memory_(memory) {}

  std::vector<DumpEntry> Read() {
    ForEachWorker(layout_, memory_,
                  [&](uint64_t worker) { AddThread(worker); });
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
          .cancelled = memory_.Load(node, fields.cancelled) != 0};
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
         a.name == b.name && a.cancelled == b.cancelled;
}

}  // namespace

Dump ReadDump(const Layout& layout, ProcessMemory& memory) {
  Dump dump = {.entries = TreeReader(layout, memory).Read()};
  const uint64_t unstarted = ReadStats(layout, memory).unstarted;
  const uint64_t listed =
      std::ranges::count(dump.entries, kUnstarted, &DumpEntry::state);
  dump.unlisted = unstarted - std::min(unstarted, listed);
  return dump;
}

std::string FormatDump(
    const Dump& dump, absl::FunctionRef<std::string(std::string_view)> escape) {
  constexpr char kRow[] = "%8s  %-22s %9s  %s\n";
  std::string out = absl::StrFormat(kRow, "TID", "STATE", "FOR", "FIBER");
  const std::vector<DumpEntry>& entries = dump.entries;
  for (size_t i = 0; i < entries.size(); ++i) {
    const DumpEntry& entry = entries[i];
    std::string label(2 * std::min(entry.depth, kDeepestIndent), ' ');
    label += entry.id != 0 ? absl::StrCat("#", entry.id) : "+";
    if (!entry.name.empty())
      absl::StrAppend(&label, " \"", escape(entry.name), "\"");
    if (entry.cancelled) label += " (cancelled)";

    const size_t first = i;
    while (i + 1 < entries.size() && AreUnstartedTwins(entry, entries[i + 1]))
      ++i;
    if (i > first) absl::StrAppend(&label, " and ", i - first, " more");

    const bool has_thread = entry.tid != 0;
    absl::StrAppendFormat(
        &out, kRow, has_thread ? absl::StrCat(entry.tid) : "",
        entry.reason.empty() ? entry.state : entry.state + ": " + entry.reason,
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
