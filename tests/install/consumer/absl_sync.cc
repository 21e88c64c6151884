// A user's program that links Abseil's hooks. Without them, baton would find a
// fiber that waits on an absl::Notification blocked in the kernel.

#include <absl/synchronization/notification.h>
#include <absl/time/clock.h>
#include <baton/fiber.h>
#include <baton/stats.h>

#include <cstdio>

int main() {
  absl::Notification go;
  baton::Fiber<> fiber = baton::Spawn([&] { go.WaitForNotification(); });
  const absl::Time end = absl::Now() + absl::Seconds(30);
  while (baton::GetStats().waiting == 0 && absl::Now() < end) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  const bool ok = baton::GetStats().waiting == 1;
  go.Notify();
  fiber.Join();
  std::puts(ok ? "baton works" : "the hooks did not run");
  return ok ? 0 : 1;
}
