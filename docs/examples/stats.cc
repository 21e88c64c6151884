// Counts what a stretch of work costs the scheduler.

#include <iostream>

#include "baton/baton.h"

int main() {
  const baton::Stats before = baton::GetStats();
  baton::Spawn([] { baton::Spawn([] {}).Join(); }).Join();
  const baton::Stats after = baton::GetStats();
  std::cout << after.handoffs - before.handoffs << " handoffs\n";

  return after.spawned - before.spawned == 2 ? 0 : 1;
}
