#include "tests/sim/kernel.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/sim/costs.h"

namespace baton::sim {

Kernel::Kernel(int cpus) : cpus_(cpus) { Tick(); }

void Kernel::At(int64_t time, Action action) {
  events_.emplace(std::max(time, now_), std::move(action));
}

void Kernel::RunUntil(int64_t time) {
  while (events_.begin()->first <= time) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  now_ = time;
}

void Kernel::Run(Thread& thread, int64_t length, Action then) {
  thread.left = length;
  thread.then = std::move(then);
  if (thread.runnable) return;
  if (!thread.pinned) SeekIdleCpu(thread);
  thread.left += kWakeCost + (Idle(thread.cpu) ? kIdleExitCost : 0);
  Enqueue(thread);
  if (&cpus_[thread.cpu] != acting_) Schedule(cpus_[thread.cpu]);
}

void Kernel::Yield(Thread& caller, Action then) {
  caller.virtual_time += caller.Virtual(caller.slice);
  cpus_[caller.cpu].must_choose = true;
  cpus_[caller.cpu].chosen_at = 0;
  Run(caller, kSyscallCost, std::move(then));
}

int64_t Kernel::Pin(Thread& thread, int cpu) {
  const bool was_pinned = std::exchange(thread.pinned, true);
  if (thread.cpu == cpu) return was_pinned ? 0 : kMoveCost;
  if (thread.runnable) Dequeue(thread);
  thread.cpu = cpu;
  thread.virtual_time = 0;
  return kMoveCost;
}

void Kernel::SetNice(Thread& thread, int nice) {
  const int64_t weight = std::llround(kFullWeight * std::pow(0.8, nice));
  if (thread.runnable) cpus_[thread.cpu].load += weight - thread.weight;
  thread.weight = weight;
}

int64_t Kernel::CpuTime(const Thread& thread) {
  Account(cpus_[thread.cpu]);
  return thread.cpu_time;
}

int64_t Kernel::BusyTime(int cpu) {
  Account(cpus_[cpu]);
  return cpus_[cpu].busy;
}

void Kernel::Account(Cpu& cpu) const {
  const int64_t ran = now_ - std::exchange(cpu.since, now_);
  if (cpu.current == nullptr) return;
  cpu.busy += ran;
  cpu.current->left -= ran;
  cpu.current->cpu_time += ran;
  cpu.current->virtual_time += cpu.current->Virtual(ran);
  cpu.virtual_time = std::max(cpu.virtual_time, cpu.current->virtual_time);
}

int64_t Kernel::MeanVirtualTime(const Cpu& cpu) {
  int64_t sum = 0;
  for (const Thread* thread : cpu.queue) {
    sum += thread->virtual_time * thread->weight;
  }
  return cpu.queue.empty() ? cpu.virtual_time : sum / cpu.load;
}

// Credit outlasts a sleep, and a debt lasts until the others have caught up.
void Kernel::Enqueue(Thread& thread) {
  Cpu& cpu = cpus_[thread.cpu];
  Account(cpu);
  const int64_t mean = MeanVirtualTime(cpu);
  thread.virtual_time =
      std::min(std::max(thread.virtual_time, mean), mean - thread.credit);
  thread.runnable = cpu.must_choose = true;
  cpu.load += thread.weight;
  cpu.queue.insert(cpu.queue.begin(), &thread);  // It wins a tie.
}

void Kernel::Dequeue(Thread& thread) {
  Cpu& cpu = cpus_[thread.cpu];
  thread.credit = std::min(MeanVirtualTime(cpu) - thread.virtual_time,
                           thread.Virtual(kTick));
  cpu.load -= thread.weight;
  std::erase(cpu.queue, &thread);
  thread.runnable = false;
  if (cpu.current == &thread) cpu.current = nullptr;
}

Thread* Kernel::Choose(const Cpu& cpu) const {
  const int64_t mean = MeanVirtualTime(cpu);
  Thread* best = std::ranges::min(cpu.queue, {}, [&](const Thread* thread) {
    return std::pair(thread->virtual_time > mean,
                     thread->virtual_time + thread->Virtual(thread->slice));
  });
  const bool goes_on = cpu.current != nullptr &&
                       cpu.current->virtual_time <= mean &&
                       now_ - cpu.chosen_at < cpu.current->slice &&
                       best->slice >= cpu.current->slice;
  return goes_on ? cpu.current : best;
}

void Kernel::Schedule(Cpu& cpu) {
  Account(cpu);
  if (cpu.queue.empty()) Balance(cpu);
  ++cpu.alarm;
  if (cpu.queue.empty()) return;
  if (std::exchange(cpu.must_choose, false) || cpu.current == nullptr) {
    Thread* next = Choose(cpu);
    if (std::exchange(cpu.current, next) != next) {
      next->left += kSwitchCost;
      cpu.chosen_at = now_;
    }
  }
  At(now_ + cpu.current->left, [this, &cpu, alarm = cpu.alarm] {
    if (alarm == cpu.alarm) Finish(cpu);
  });
}

void Kernel::Finish(Cpu& cpu) {
  Account(cpu);
  Thread& thread = *cpu.current;
  acting_ = &cpu;
  std::exchange(thread.then, nullptr)();
  acting_ = nullptr;
  if (!thread.then && thread.runnable) Dequeue(thread);
  Schedule(cpu);
}

// Like select_idle_sibling, it looks at a few CPUs nearby.
void Kernel::SeekIdleCpu(Thread& thread) {
  const int count = static_cast<int>(cpus_.size());
  for (int i = 0; i < std::min(count, 8); ++i) {
    const int cpu = (thread.cpu + i) % count;
    if (!Idle(cpu)) continue;
    thread.cpu = cpu;
    thread.virtual_time = 0;
    return;
  }
}

// Pulls an unpinned thread that waits elsewhere, if that evens the loads.
void Kernel::Balance(Cpu& cpu) {
  Thread* pulled = nullptr;
  int64_t most = cpu.load;
  for (const Cpu& other : cpus_) {
    if (other.load <= most) continue;
    for (Thread* thread : other.queue) {
      if (thread->pinned || thread == other.current ||
          other.load - thread->weight <= cpu.load) {
        continue;
      }
      pulled = thread;
      most = other.load;
    }
  }
  if (pulled == nullptr) return;
  pulled->left += Pin(*pulled, static_cast<int>(&cpu - cpus_.data()));
  pulled->pinned = false;
  Enqueue(*pulled);
}

void Kernel::Tick() {
  for (Cpu& cpu : cpus_) {
    Balance(cpu);
    cpu.must_choose = true;
    Schedule(cpu);
  }
  At(now_ + kTick, [this] { Tick(); });
}

}  // namespace baton::sim
