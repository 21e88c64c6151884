// All of baton but switchto.h. Start with fiber.h.

#ifndef BATON_BATON_H_
#define BATON_BATON_H_

#include "baton/cancel.h"
#include "baton/deadline.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
#include "baton/runtime.h"
#include "baton/scope.h"
#include "baton/stats.h"

#endif  // BATON_BATON_H_
