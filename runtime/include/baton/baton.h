// All of baton but switchto.h. Start with fiber.h.

#ifndef BATON_BATON_H_
#define BATON_BATON_H_

#include "baton/cancel.h"
#include "baton/channel.h"
#include "baton/cond_var.h"
#include "baton/deadline.h"
#include "baton/executor.h"
#include "baton/fiber.h"
#include "baton/fiber_local.h"
#include "baton/metrics.h"
#include "baton/mutex.h"
#include "baton/notification.h"
#include "baton/overload.h"
#include "baton/parallel_for.h"
#include "baton/preempt.h"
#include "baton/priority.h"
#include "baton/runtime.h"
#include "baton/scope.h"
#include "baton/select.h"
#include "baton/semaphore.h"
#include "baton/serve.h"
#include "baton/socket.h"
#include "baton/stats.h"
#include "baton/wait_group.h"

#endif  // BATON_BATON_H_
