// Builds a page from three back ends under one deadline. One replica of the
// search back end is stuck, so that request is hedged.

#include <atomic>
#include <cstddef>
#include <iostream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/baton.h"

namespace {

using Reply = absl::StatusOr<std::string>;

// Stands in for a client. Like any baton wait, a call ends when it is
// cancelled.
struct BackEnd {
  Reply Call() {
    if (baton::SleepFor(latency)) return answer;
    ++abandoned;
    return baton::CancelStatus();
  }

  std::string answer;
  absl::Duration latency;
  std::atomic<int> abandoned = 0;
};

// Asks `backup` too if `primary` is slow, and returns the first reply.
Reply Hedged(BackEnd& primary, BackEnd& backup, absl::Duration patience) {
  baton::Fiber<Reply> first = baton::Spawn([&] { return primary.Call(); });
  if (baton::Select({first.OnDone()}, patience).ok()) return first.Join();
  if (baton::Cancelled()) return baton::CancelStatus();

  baton::Fiber<Reply> second = baton::Spawn([&] { return backup.Call(); });
  absl::StatusOr<size_t> won = baton::Select({first.OnDone(), second.OnDone()});
  if (!won.ok()) return won.status();
  return (*won == 0 ? first : second).Join();
}  // The loser's handle cancels and joins it.

absl::Status Store(Reply reply, std::string* out) {
  if (!reply.ok()) return reply.status();
  *out = *std::move(reply);
  return absl::OkStatus();
}

struct Site {
  Reply RenderPage(absl::Duration timeout) {
    std::string user, cart, results;
    baton::Scope scope(timeout);
    scope.Spawn([&] { return Store(users.Call(), &user); });
    scope.Spawn([&] { return Store(carts.Call(), &cart); });
    scope.Spawn([&] {
      return Store(Hedged(search, replica, absl::Milliseconds(5)), &results);
    });
    if (absl::Status status = scope.Join(); !status.ok()) return status;
    return user + ", " + cart + ", " + results;
  }

  BackEnd users{"guest", absl::Milliseconds(1)};
  BackEnd carts{"2 items", absl::Milliseconds(2)};
  BackEnd search{"stale results", absl::Hours(1)};
  BackEnd replica{"10 results", absl::Milliseconds(1)};
};

}  // namespace

int main() {
  Site site;
  const Reply page = site.RenderPage(absl::Seconds(30));
  std::cout << page.value_or("no page") << '\n';
  if (page.value_or("") != "guest, 2 items, 10 results") return 1;
  if (site.search.abandoned != 1) return 1;

  // With a back end down, the deadline ends every call that is still waiting.
  site.carts.latency = absl::Hours(1);
  const absl::Status late = site.RenderPage(absl::Milliseconds(20)).status();
  std::cout << late << '\n';
  return absl::IsDeadlineExceeded(late) && site.carts.abandoned == 1 ? 0 : 1;
}
