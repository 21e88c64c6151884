#include "runtime/policy/seating.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/policy/params.h"

namespace baton::internal {
namespace {

// The slots around `inner` whose CPUs agree with its own in `part`.
SlotRange Widen(const std::vector<Cpu>& seated, SlotRange inner,
                int Cpu::*part) {
  const Cpu& own = seated[inner.begin];
  const auto shares = [&](int slot) {
    return slot >= 0 && slot < std::ssize(seated) &&
           seated[slot].node == own.node && seated[slot].*part == own.*part;
  };
  while (shares(inner.begin - 1)) --inner.begin;
  while (shares(inner.end)) ++inner.end;
  return inner;
}

Seat SeatOf(const std::vector<Cpu>& seated, int slot) {
  const SlotRange self = {slot, slot + 1};
  const SlotRange core = Widen(seated, self, &Cpu::core);
  const SlotRange cache = Widen(seated, core, &Cpu::cache);
  const SlotRange node = Widen(seated, cache, &Cpu::node);
  const std::array levels = {self, core, cache, node,
                             SlotRange{0, static_cast<int>(seated.size())}};
  Seat seat = {.cpu = seated[slot].number};
  for (size_t i = 0; i + 1 < levels.size(); ++i) {
    seat.steal_from[2 * i] = {levels[i].end, levels[i + 1].end};
    seat.steal_from[2 * i + 1] = {levels[i + 1].begin, levels[i].begin};
  }
  seat.wake = seat.steal_from;
  std::rotate(seat.wake.begin(), seat.wake.begin() + 2, seat.wake.begin() + 4);
  return seat;
}

}  // namespace

int SlotsFor(int cpus, std::optional<double> quota) {
  return static_cast<int>(
      std::clamp<double>(std::ceil(quota.value_or(cpus)), 1, cpus));
}

std::vector<Seat> SeatSlots(std::vector<Cpu> cpus, int slots, unsigned offset) {
  std::sort(cpus.begin(), cpus.end());
  std::vector<Cpu> cores;
  std::vector<Cpu> siblings;
  for (const Cpu& cpu : cpus) {
    const bool seen = !cores.empty() && cores.back().core == cpu.core;
    (seen ? siblings : cores).push_back(cpu);
  }
  std::rotate(cores.begin(), cores.begin() + offset % std::ssize(cores),
              cores.end());
  cores.insert(cores.end(), siblings.begin(), siblings.end());

  std::vector<Cpu> seated(slots);
  for (int i = 0; i < slots; ++i) seated[i] = cores[i % cores.size()];
  std::sort(seated.begin(), seated.end());
  std::vector<Seat> seats(slots);
  for (int i = 0; i < slots; ++i) seats[i] = SeatOf(seated, i);
  return seats;
}

bool IsCrowded(bool was_crowded, double foreign, double busy) {
  const double enough = was_crowded ? kCrowded / 2 : kCrowded;
  return foreign > enough && busy > 2 * enough;
}

}  // namespace baton::internal
