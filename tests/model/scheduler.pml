/* The slot and fiber state machines of runtime/sched, for Spin: two slots, each
 * with a watchdog, three fibers and a sentinel. Macros and labels have the
 * names of the functions that they restate. A d_step or atomic block is one
 * atomic operation there, with the private steps around it.
 *
 * Checked in every interleaving:
 *   - a slot has one holder, and only that thread runs a fiber in it;
 *   - a wait has one wake-up, and a fiber is in one queue at most;
 *   - the count of spinners is exact;
 *   - nothing is left runnable while every slot sleeps: all fibers finish.
 *
 * Left out: time, polling, the watchdog's own sleep, and fibers that have no
 * thread yet. So a woken slot always goes to its watchdog, as it does when no
 * thread is spare. Memory is sequentially consistent; idle_model.cc checks the
 * fences. */

#define SLOTS 2
#define FIBERS 3
#define THREADS 5
#define NONE 7
#define WATCHDOG(s) (FIBERS + (s))

/* SlotState. */
#define IDLE 0
#define SCHEDULING 1
#define RUNNING 2

/* Worker::Park. */
#define AWAKE 0
#define PARKED 1
#define UNPARKED 2

/* Where a fiber is queued. All but the private run-next can be stolen. */
#define NOWHERE 0
#define NEXT(s) (1 + (s))
#define GLOBAL 3
#define RING(s) (4 + (s))
#define PREEMPTED(s) (6 + (s))
#define ANY_IN(q) (queue[0] == (q) || queue[1] == (q) || queue[2] == (q))
#define FIRST_IN(q) (queue[0] == (q) -> 0 : (queue[1] == (q) -> 1 : 2))
#define STEALABLE(fiber) (queue[fiber] >= GLOBAL)
#define ANY_STEALABLE (STEALABLE(0) || STEALABLE(1) || STEALABLE(2))
#define NEW_WORK_WAITS(s) (ANY_IN(NEXT(s)) || ANY_IN(RING(s)) || ANY_IN(GLOBAL))

byte state[SLOTS];
byte holder[SLOTS] = NONE;
bool spinning[SLOTS];
byte spinners;
byte grant[THREADS] = NONE;
byte queue[FIBERS];

/* A copy of a slot's word is only ever compared with that word. So in place of
 * epochs, which would make no two states alike, each copy is the number of its
 * slot until the epoch changes, and NONE from then on. */
byte copy[THREADS + 2] = NONE;
#define SUSPECT THREADS
#define PREEMPT_EPOCH (THREADS + 1)
#define MATCHES(c, s) (copy[c] == (s) && state[s] == RUNNING)

/* The program. Fiber 0 waits for either of the others. Fiber 1 blocks in the
 * kernel until fiber 2 has started. Fiber 2 computes until fiber 0 is awake. */
#define START 0
#define WAITING 1
#define BLOCKED 2
#define WAKING 3
#define COMPUTING 4
#define RESUMING 5
#define ENDING 6
#define DONE 7
#define AFTER_WAKING (me == 2 -> COMPUTING : ENDING)
byte step[FIBERS];
byte park;      /* Of fiber 0. */
bool decided;   /* Its Waiter has been won. */
bool attention; /* Of fiber 2. */

/* For the checks alone. */
byte owner[SLOTS] = NONE;
byte announced; /* Spinners that IdleSet::Wake has counted, with no slot yet. */

hidden byte i;

#define IS_IDLE(s) (state[s] == IDLE)
#define ANY_IDLE (IS_IDLE(0) || IS_IDLE(1))

inline NewEpoch(s) {
#ifndef WITHOUT_EPOCH
  for (i : 0 .. THREADS + 1) { copy[i] = (copy[i] == s -> NONE : copy[i]) }
#endif
  skip
}

#define Enqueue(fiber, where) \
  assert(queue[fiber] == NOWHERE); queue[fiber] = where

#define Take(fiber) next = fiber; queue[next] = NOWHERE

#define Grant(s, thread) \
  assert(grant[thread] == NONE); owner[s] = thread; grant[thread] = s

#define ClaimIdle(s) \
  s = (IS_IDLE(0) -> 0 : 1); assert(owner[s] == NONE); state[s] = SCHEDULING

inline WakeSlot() {
  do
  :: d_step { ANY_IDLE && spinners == 0 -> spinners++; announced++ }
    if
    :: d_step {
        ANY_IDLE ->
        announced--;
        ClaimIdle(i);
        spinning[i] = true;
        Grant(i, WATCHDOG(i))
      }
      break
    :: d_step { !ANY_IDLE -> announced--; spinners-- }
    fi
  :: !ANY_IDLE || spinners != 0 -> break
  od;
  skip
}

inline StopSpinning() {
  assert(spinners == spinning[0] + spinning[1] + announced);
  spinners = spinners - spinning[slot];
  spinning[slot] = false
}

inline TryEnter() {
  if
  :: slot != NONE && MATCHES(me, slot) ->
    assert(owner[slot] == me);
    state[slot] = SCHEDULING
  :: else -> slot = NONE; copy[me] = NONE
  fi
}

inline FindNearby() {
  assert(owner[slot] == me);
  copy[me] = NONE;
  holder[slot] = NONE;
  if
  :: ANY_IN(NEXT(slot)) -> Take(FIRST_IN(NEXT(slot)))
  :: !ANY_IN(NEXT(slot)) && ANY_IN(RING(slot)) -> Take(FIRST_IN(RING(slot)))
  :: !ANY_IN(NEXT(slot)) && !ANY_IN(RING(slot)) && ANY_IN(GLOBAL) ->
    Take(FIRST_IN(GLOBAL))
  :: !NEW_WORK_WAITS(slot) && ANY_IN(PREEMPTED(slot)) ->
    Take(FIRST_IN(PREEMPTED(slot)))
  :: else
  fi
}

/* The first FIBERS threads carry a fiber each, and the rest are watchdogs. */
active [THREADS] proctype Thread() {
  byte me = _pid, slot = NONE, next = NONE;

Sleeping:
  if
  :: me >= FIBERS -> goto end_Look
  :: me < FIBERS && step[me] == DONE -> goto Exit
  :: else
  fi;

  /* AwaitSlot. */
  atomic { grant[me] != NONE -> slot = grant[me]; grant[me] = NONE }
BeginRun:
  atomic {
    assert(owner[slot] == me && state[slot] == SCHEDULING);
    NewEpoch(slot);
    state[slot] = RUNNING;
    holder[slot] = me;
    copy[me] = slot;
    next = NONE;
    attention = attention && me != 2;
    if
    :: step[me] == START -> step[me] = me + 1
    :: step[me] == RESUMING -> assert(decided); step[me] = ENDING
    :: else
    fi
  }

FiberCode:
  if
  :: d_step { step[me] == WAITING -> TryEnter() }
    goto Park
  :: d_step { step[me] == BLOCKED && step[2] != START -> step[me] = WAKING }
    goto FiberCode
  :: d_step { step[me] == WAKING && decided -> step[me] = AFTER_WAKING }
    goto FiberCode
  :: d_step {
      step[me] == WAKING && !decided ->
      decided = true;
      step[me] = AFTER_WAKING;
      TryEnter()
    }
    goto Unpark
  :: d_step {
      step[me] == COMPUTING && attention ->
      attention = false;
      TryEnter()
    }
    goto Answer
  :: d_step {
      step[me] == ENDING || (step[me] == COMPUTING && step[0] >= ENDING) ->
      step[me] = DONE;
      TryEnter()
    }
    if
    :: slot != NONE -> goto PassOn
    :: else -> goto Exit
    fi
  fi;

Park:
  if
  :: slot == NONE -> goto Rejoin
  :: d_step {
      slot != NONE ->
      step[me] = RESUMING;
      if
      :: park == UNPARKED -> Enqueue(me, NEXT(slot))
      :: else
      fi;
      park = PARKED
    }
    goto PassOn
  fi;

Unpark:
  if
  :: d_step { park == AWAKE -> park = UNPARKED }
  :: d_step { park == PARKED && slot != NONE -> Enqueue(0, NEXT(slot)) }
  :: d_step {
      park == PARKED ->
      Enqueue(0, (slot != NONE -> RING(slot) : GLOBAL))
    }
    WakeSlot()
  fi;
Leave:
  atomic {
    if
    :: slot != NONE -> state[slot] = RUNNING
    :: else
    fi
  }
  goto FiberCode;

Answer:
  if
  :: slot == NONE -> goto Rejoin
  :: slot != NONE && copy[PREEMPT_EPOCH] != slot -> goto Leave
  :: else
  fi;
  /* GiveWay. */
  atomic { FindNearby() }
  if
  :: next == NONE -> goto BeginRun
  :: d_step { next != NONE -> Enqueue(me, PREEMPTED(slot)) }
    goto LookAgain
  fi;

Rejoin:
  if
  :: d_step { ANY_IDLE -> ClaimIdle(slot); owner[slot] = me }
    goto BeginRun
  :: !ANY_IDLE
  fi;
  atomic { Enqueue(me, GLOBAL) }
  WakeSlot();
  goto Sleeping;

PassOn:
  atomic {
    FindNearby();
    if
    :: next == NONE && !spinning[slot] -> spinning[slot] = true; spinners++
    :: else
    fi
  }
  if
  :: next != NONE && !spinning[slot] -> goto HandOff
  :: next != NONE && spinning[slot]
  /* Spin. A fiber's thread may give up however much there is to steal. */
  :: d_step { next == NONE && STEALABLE(0) -> Take(0) }
  :: d_step { next == NONE && STEALABLE(1) -> Take(1) }
  :: d_step { next == NONE && STEALABLE(2) -> Take(2) }
  :: next == NONE && (!ANY_STEALABLE || me < FIBERS)
  fi;
  atomic { StopSpinning() }
  if
  :: next != NONE
  :: d_step { /* Sleep. */
      next == NONE ->
      assert(!ANY_IN(NEXT(slot)));
      state[slot] = IDLE;
      owner[slot] = NONE;
      slot = NONE
    }
#ifdef WITHOUT_SECOND_LOOK
    goto Sleeping
#endif
  fi;
LookAgain:
  if
  :: ANY_STEALABLE -> WakeSlot()
  :: else
  fi;
HandOff:
  if
  :: next == me -> goto BeginRun
  :: next == NONE
  :: d_step {
      next != me && next != NONE ->
      Grant(slot, next);
      slot = NONE;
      next = NONE
    }
  fi;
  goto Sleeping;

#define WATCHED (me - FIBERS)
#define RUNS(fiber, at) \
  (state[WATCHED] == RUNNING && holder[WATCHED] == (fiber) && \
   step[fiber] == (at))
end_Look:
  if
  :: d_step { grant[me] != NONE -> slot = grant[me]; grant[me] = NONE }
    goto PassOn
  :: d_step {
      RUNS(2, COMPUTING) && NEW_WORK_WAITS(WATCHED) && !attention ->
      copy[PREEMPT_EPOCH] = WATCHED
    }
    attention = true;
    goto end_Look
  :: d_step { RUNS(1, BLOCKED) -> copy[me] = WATCHED }
  :: d_step {
      MATCHES(SUSPECT, WATCHED) ->
      copy[me] = WATCHED;
      copy[SUSPECT] = NONE
    }
  fi;
  /* Retake. */
  if
  :: d_step {
      MATCHES(me, WATCHED) ->
      slot = WATCHED;
      NewEpoch(slot);
      state[slot] = SCHEDULING;
      owner[slot] = me;
      attention = attention || holder[slot] == 2
    }
    goto PassOn
  :: d_step { !MATCHES(me, WATCHED) -> copy[me] = NONE }
    goto end_Look
  fi;

Exit:
  skip
}

/* It may accuse any one run, rightly or not. The watchdog stands in for the
 * standby worker, which calls the same Retake. */
active proctype Sentinel() {
end:
  if
  :: d_step { state[0] == RUNNING -> copy[SUSPECT] = 0 }
  :: d_step { state[1] == RUNNING -> copy[SUSPECT] = 1 }
  fi
}

/* A plain thread, which spawns the fibers. */
active proctype Main() {
  d_step { Enqueue(0, GLOBAL); Enqueue(1, GLOBAL); Enqueue(2, GLOBAL) }
  WakeSlot();
  timeout -> /* Nothing can move any more. */
  assert(step[0] == DONE && step[1] == DONE && step[2] == DONE);
  assert(IS_IDLE(0) && IS_IDLE(1) && spinners == 0)
}
