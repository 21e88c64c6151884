// A user's program, which install_test.sh builds outside the checkout. It
// passes values, a status and an exception across the library's boundary.

#include <baton/baton.h>
#include <baton/switchto.h>

#include <cstdio>
#include <stdexcept>

namespace {

int SumOverChannel() {
  baton::Channel<int> numbers(0);
  auto producer = baton::Spawn([&] {
    for (int i = 1; i <= 100 && numbers.Send(i).ok();) ++i;
    numbers.Close();
  });
  int sum = 0;
  for (const int number : numbers) sum += number;
  producer.Join();
  return sum;
}

bool CarriesException() {
  try {
    baton::Spawn([] { throw std::runtime_error("from a fiber"); }).Join();
  } catch (const std::runtime_error&) {
    return true;
  }
  return false;
}

bool TimesOut() {
  baton::Channel<int> empty(0);
  return absl::IsDeadlineExceeded(
      empty.Receive(absl::Milliseconds(1)).status());
}

bool KeepsPermit() {
  baton::switchto::Resume(baton::switchto::Self());
  return baton::switchto::Wait();
}

}  // namespace

int main() {
  const bool ok = SumOverChannel() == 5050 && CarriesException() &&
                  TimesOut() && KeepsPermit() && baton::Shutdown().ok();
  std::puts(ok ? "baton works" : "baton is broken");
  return ok ? 0 : 1;
}
