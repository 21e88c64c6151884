#include "runtime/task/service.h"

#include "baton/internal/lock.h"
#include "baton/internal/wait.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/task.h"

namespace baton::internal {
namespace {

constinit Lock services_lock;

bool Listed(const Service& service) {
  return service.kind == Service::Kind::kServe || !service.name.empty();
}

}  // namespace

constinit Service* services = nullptr;

Service::Service(const Options& options)
    : meter(options.queue_target,
            /*guards_entry=*/options.kind == Kind::kExecutor),
      kind(options.kind),
      name(options.name.substr(0, kNameLimit)),
      group(NewGroup(nullptr,
                     {.priority = options.priority,
                      .name = name.empty() ? nullptr : name.c_str(),
                      .one_class = true,
                      .max_running = options.max_running,
                      .max_held = options.max_held,
                      .meter = kind == Kind::kExecutor ? &meter : nullptr})) {
  if (!Listed(*this)) return;
  const Locked locked(services_lock);
  next = services;
  if (next != nullptr) next->link = &next;
  link = &services;
  services = this;
}

Service::~Service() {
  if (Listed(*this)) {
    const Locked locked(services_lock);
    *link = next;
    if (next != nullptr) next->link = link;
  }
  ReleaseGroup(group);
}

void ForEachService(absl::FunctionRef<void(const Service&)> visit) {
  CheckNotForked();
  const Locked locked(services_lock);
  for (const Service* one = services; one != nullptr; one = one->next)
    visit(*one);
}

}  // namespace baton::internal
