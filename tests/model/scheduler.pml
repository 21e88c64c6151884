/* The slot and fiber state machines of runtime/core and runtime/sched, for
 * Spin. Macros and labels have the names of the functions that they restate. A
 * d_step or atomic block is one atomic operation there, with the private steps
 * around it.
 *
 * Each slot has a watchdog and one idle worker, and each fiber has a thread.
 * Main chooses between two slots, and one with a socket, which is calm, wary or
 * at the thread limit. Or one with none, where a fiber has an alarm of its own
 * or is background work.
 *
 * Checked in every interleaving:
 *   - a slot has one Hold or one run, and only its holder ends that run;
 *   - a fiber is in one queue or loose set at most, and is resumed once;
 *   - all fibers finish, though one hogs its slot and another's thread does not
 *     wake until the rest are done;
 *   - then the slots are idle, no watchdog ticks, and the socket is polled.
 *
 * A watchdog looks only while it ticks, and starts only work that it has polled
 * for itself. The real one does more, which would hide a lost wake-up here.
 *
 * Left out: time, admission, spinning, and jobs that wait for a thread. Memory
 * is sequentially consistent, and Cover is one step; wake_model.cc has the
 * steps and their fences. */

#define SLOTS 2
#define FIBERS 3
#define THREADS 7
#define NONE 9
#define IS_FIBER (me < FIBERS)
#define IS_WATCHDOG (me >= FIBERS && me < FIBERS + SLOTS)
#define IS_IDLE_WORKER (me >= FIBERS + SLOTS)
#define POST ((me - FIBERS) % SLOTS) /* The slot of either. */

/* SlotState. */
#define IDLE 0
#define SCHEDULING 1
#define RUNNING 2

/* Worker::Park. */
#define AWAKE 0
#define PARKED 1
#define UNPARKED 2

/* Where a fiber is listed. Only READY can be stolen. */
#define NOWHERE 0
#define NEXT(s) (1 + (s))
#define READY(s) (3 + (s))
#define LOOSE(s) (5 + (s))
#define ANY_IN(q) (list[0] == (q) || list[1] == (q) || list[2] == (q))
#define NEW_WORK_WAITS(s) (ANY_IN(NEXT(s)) || ANY_IN(READY(s)))
#define HAS_VICTIM(s) ANY_IN(READY(1 - (s)))
#define UNPOLLED(s) (has_socket && !follower && !watchdog_polls)

/* Chosen by Main. */
byte slots;
bool has_socket;
bool wary;
bool at_limit; /* The idle worker does not come back from its first summons. */
bool has_alarm; /* WAITER's, until it has gone off. */
byte background = NONE; /* The fiber whose runs are loose from their start. */

byte state[SLOTS];
byte holder[SLOTS] = NONE; /* The thread with its Hold or its run. */
bool ticking[SLOTS];
bool summoned[SLOTS];
bool cached[SLOTS] = true; /* Its idle worker is in its cache. */
bool follower;
bool watchdog_polls;

byte list[FIBERS];
byte home[FIBERS]; /* Worker::slot. */
bool permit[FIBERS];
byte park; /* Of WAITER. */

/* A copy of a slot's word is only ever compared with that word. So in place of
 * epochs, which would make no two states alike, each copy is the number of its
 * slot until the next Begin there, and NONE from then on. */
byte copy[THREADS] = NONE;
#define MATCHES(s) (copy[me] == (s) && state[s] == RUNNING)

/* The program. WAITER parks. HOG wakes it, through the socket if there is one,
 * and then blocks or computes until it has ended; it may be asked to stop once.
 * With an alarm, WAITER cannot count on HOG.
 * LATE's thread ignores its permit until both have ended. */
#define WAITER 0
#define HOG 1
#define LATE 2
#define START 0
#define WOKEN 1 /* For HOG: it has woken WAITER. */
#define STOPPED 2
#define DONE 3
byte step[FIBERS];
bool readable;
bool stray_event; /* One that readies nobody. */

hidden byte i;

#define Add(fiber, where) assert(list[fiber] == NOWHERE); list[fiber] = where
/* By `next`: Spin cannot undo a store whose index reads the same array. */
#define Take(fiber) next = fiber; list[next] = NOWHERE

inline Claim(s) {
  if
  :: state[s] == IDLE ->
    assert(holder[s] == NONE);
    state[s] = SCHEDULING;
    holder[s] = me;
    hold = s
  :: else
  fi
}

inline NextRun() {
  assert(holder[hold] == me && state[hold] == SCHEDULING);
#ifndef WITHOUT_EPOCH
  for (i : 0 .. THREADS - 1) {
#ifdef WITHOUT_LOOSE_EPOCH /* The next run has the same word as a loose one. */
    copy[i] = (copy[i] == hold && i != background -> NONE : copy[i])
#else
    copy[i] = (copy[i] == hold -> NONE : copy[i])
#endif
  }
#endif
  home[next] = hold;
  copy[next] = hold
}

inline Wake(fiber) { assert(!permit[fiber]); permit[fiber] = true }

/* ~LooseRuns, once the slot has been passed on. */
inline WakeLoose() {
  if
  :: unwoken -> unwoken = false; Wake(background)
  :: else
  fi
}

inline EndRun() {
  if
  :: MATCHES(home[me]) -> /* Enter. */
    assert(holder[home[me]] == me);
    state[home[me]] = SCHEDULING;
    hold = home[me]
  :: else -> /* LeaveLooseSet. */
    assert(list[me] == LOOSE(home[me]));
    list[me] = NOWHERE;
    Claim(home[me])
  fi;
  copy[me] = NONE
}

inline Retake() {
  d_step {
    if
    :: MATCHES(POST) ->
      hold = POST;
      state[hold] = SCHEDULING;
      next = holder[hold];
      holder[hold] = me
    :: else
    fi;
    copy[me] = NONE;
#ifdef WITHOUT_LOOSE_LOCK
  }
  d_step {
#endif
    if
    :: next != NONE -> Add(next, LOOSE(hold)); next = NONE
    :: else
    fi
  }
}

/* Afterwards `summoned` says whether it succeeded. */
inline Summon(s) {
  if
  :: cached[s] && !summoned[s] -> cached[s] = false; summoned[s] = true
  :: else
  fi
}

inline Offer(s) {
  if
  :: slots == 2 && state[1 - s] == IDLE -> Summon(1 - s)
  :: else
  fi
}

inline Cover(s) {
  if
  :: ANY_IN(READY(s)) -> Offer(s)
  :: else
  fi;
  if
  :: wary && (ANY_IN(READY(s)) || UNPOLLED(s)) -> Summon(s)
  :: else
  fi;
#ifdef WITHOUT_SOCKET_COVER
  ticking[s] = ticking[s] || NEW_WORK_WAITS(s)
#else
  ticking[s] = ticking[s] || NEW_WORK_WAITS(s) || UNPOLLED(s)
#endif
}

/* With Unpark under a Collector, which tells nobody. */
inline Poll() {
  if
  :: readable && park == PARKED -> Add(WAITER, READY(0))
  :: else
  fi;
  park = (readable -> UNPARKED : park);
  readable = false;
  stray_event = false
}

active [THREADS] proctype Thread() {
  byte me = _pid;
  byte hold = NONE; /* The slot whose Hold it has. */
  byte slot = NONE; /* The slot that it is to announce or cover. */
  byte next = NONE;
  bool suspended = IS_FIBER;
  bool unwoken; /* It has begun a run of `background`. */
  bool may_follow; /* Set by a summons, so Contend can tell that from a poll. */

  /* Each thread comes back here from the scheduler's code, at the end. */
end_Resume:
  if
  /* A fiber. */
  :: d_step {
      IS_FIBER && suspended && permit[me % FIBERS] &&
      (me != LATE || (step[WAITER] == DONE && step[HOG] == DONE)) ->
      permit[me] = false;
      suspended = false;
#ifdef WITHOUT_BEGIN_BY_GRANTER
      state[home[me]] = RUNNING
#endif
    }
    goto end_Resume
  :: d_step { me == WAITER && !suspended && step[WAITER] == START -> EndRun() }
    goto Park
  :: d_step {
      me == HOG && !suspended && step[HOG] == START && has_socket ->
      step[HOG] = WOKEN;
      readable = true
    }
    goto end_Resume
  :: d_step {
      me == HOG && !suspended && step[HOG] == START && !has_socket ->
      step[HOG] = WOKEN;
      next = (park == PARKED -> WAITER : NONE);
      park = UNPARKED
    }
    goto Unpark
  :: d_step {
      me == HOG && !suspended && step[HOG] == START && has_alarm ->
      step[HOG] = WOKEN
    }
    goto end_Resume
  :: d_step { /* Suspend times out, even if a run has begun for it. */
      me == WAITER && has_alarm && suspended && step[WAITER] == WOKEN &&
      !permit[WAITER] ->
      has_alarm = false;
      if
      :: park == PARKED -> Add(WAITER, READY(home[WAITER]))
      :: else
      fi;
      park = UNPARKED;
#ifndef WITHOUT_ALARM_ANNOUNCE
      slot = home[WAITER]
#endif
    }
    goto Announce
  :: d_step {
      me == HOG && !suspended && step[HOG] == WOKEN &&
      NEW_WORK_WAITS(home[HOG]) && ticking[home[HOG]] && !has_socket ->
      step[HOG] = STOPPED;
      EndRun()
    }
    goto GiveWay
  :: d_step { /* Answer under kAuto: it retakes its own slot. */
      me == HOG && !suspended && step[HOG] == WOKEN && MATCHES(home[HOG]) &&
      NEW_WORK_WAITS(home[HOG]) && ticking[home[HOG]] ->
      step[HOG] = STOPPED;
      hold = home[HOG];
      state[hold] = SCHEDULING;
      Add(HOG, LOOSE(hold))
    }
    goto Dispatch
  :: d_step {
      !suspended &&
      ((me == WAITER && step[WAITER] == WOKEN) ||
       (me == HOG && step[HOG] % DONE != START && step[WAITER] == DONE) ||
       (me == LATE && step[LATE] == START)) ->
      step[me] = DONE;
      EndRun();
      home[me] = 0 /* Fewer states. */
    }
    goto Dispatch

  /* A watchdog. It looks, or else rests. */
  :: d_step {
      IS_WATCHDOG && ticking[POST] && state[POST] == RUNNING &&
      NEW_WORK_WAITS(POST) ->
      copy[me] = POST
    }
    Retake();
    goto Dispatch
  :: d_step {
      IS_WATCHDOG && POST == 0 && readable &&
      (watchdog_polls || (ticking[0] && UNPOLLED(0))) ->
      Poll();
      watchdog_polls = false;
      ticking[0] = true;
      slot = 0
    }
    goto Announce
  :: d_step {
      IS_WATCHDOG && ticking[POST] && !NEW_WORK_WAITS(POST) &&
      (state[POST] == IDLE || !UNPOLLED(POST)) ->
      ticking[POST] = false;
      if /* SleepInPoller. */
      :: UNPOLLED(POST) ->
        Summon(POST);
#ifndef WITHOUT_WATCHDOG_IN_POLLER
        watchdog_polls = !summoned[POST]
#endif
      :: else
      fi
    }
    goto end_Resume

  /* An idle worker. */
  :: d_step {
      IS_IDLE_WORKER && summoned[POST] && !may_follow ->
      may_follow = true;
      Claim(POST)
    }
    goto Contend
  :: d_step {
      IS_IDLE_WORKER && !at_limit && may_follow && UNPOLLED(POST) ->
      may_follow = false;
      follower = true
    }
    goto end_Follow
  :: d_step {
      IS_IDLE_WORKER && !at_limit && !cached[POST] && !summoned[POST] &&
      !(may_follow && UNPOLLED(POST)) ->
      may_follow = false;
      cached[POST] = true; /* ThreadPool::Put. */
      slot = (UNPOLLED(POST) -> POST : NONE)
    }
    goto Announce
  fi;

Park:
  atomic {
    step[me] = WOKEN;
    suspended = true;
    if
    :: park == UNPARKED && hold != NONE -> Add(me, NEXT(hold))
    :: park == UNPARKED && hold == NONE ->
      Add(me, READY(home[me]));
#ifndef WITHOUT_LOOSE_ANNOUNCE
      slot = home[me]
#endif
    :: else -> park = PARKED
    fi
  }
  goto Announce;

Unpark:
  if
  :: next == NONE
  :: d_step { /* EnqueueAsHolder, which may have lost the slot by now. */
      next != NONE -> slot = home[me]; Add(next, NEXT(slot)); next = NONE
    }
  :: d_step { /* SendHome. */
      next != NONE -> slot = home[next]; Add(next, READY(slot)); next = NONE
    }
  fi;
  goto Announce;

GiveWay:
  atomic {
    if
    :: hold != NONE && NEW_WORK_WAITS(hold) ->
      Take((list[WAITER] == NEXT(hold) || list[WAITER] == READY(hold) ->
            WAITER : LATE))
    :: else
    fi;
    suspended = true
  }
  d_step {
    Add(me, READY(home[me]));
    slot = (hold == NONE -> home[me] : NONE)
  }
  if
  :: next != NONE -> goto Begin
  :: else -> goto Announce
  fi;

end_Follow:
  atomic { readable || stray_event -> Poll(); follower = false }
  d_step { Claim(0) }

Contend:
  if
  :: d_step { /* Displace, rightly or not. */
      hold == NONE && wary && state[POST] == RUNNING && NEW_WORK_WAITS(POST) ->
      copy[me] = POST
    }
    Retake()
  :: true
  fi;
  if
  :: d_step { may_follow -> summoned[POST] = false } /* AnswerSummons. */
    d_step { Claim(POST) }
  :: d_step { /* Follow. */
      !may_follow ->
      may_follow = wary || hold != NONE;
      slot = (hold == NONE -> POST : NONE)
    }
  fi;

Announce:
  if
  :: slot == NONE -> goto Dispatch
  :: else
  fi;
  if
  :: d_step { state[slot] == IDLE -> Claim(slot); slot = NONE }
    goto Dispatch
  :: d_step { state[slot] != IDLE -> Cover(slot); slot = NONE }
    goto end_Resume
  fi;

  /* And FindOrRelease. */
#define FINDS(fiber) \
  (list[fiber] == NEXT(hold) || list[fiber] == READY(hold) || \
   (!NEW_WORK_WAITS(hold) && list[fiber] == READY(1 - hold)))
Dispatch:
  if
  :: d_step { hold == NONE -> WakeLoose() } goto end_Resume
  :: hold != NONE
  fi;
  if
  :: d_step { FINDS(WAITER) -> Take(WAITER) } goto Begin
  :: d_step { FINDS(HOG) -> Take(HOG) } goto Begin
  :: d_step { FINDS(LATE) -> Take(LATE) } goto Begin
  :: !NEW_WORK_WAITS(hold) && !HAS_VICTIM(hold)
  fi;

  /* Release. */
  d_step {
    assert(holder[hold] == me && state[hold] == SCHEDULING);
    state[hold] = IDLE;
    holder[hold] = NONE;
    slot = hold;
    hold = NONE
  }
  d_step {
#ifndef WITHOUT_SECOND_LOOK
    if
    :: NEW_WORK_WAITS(slot) || HAS_VICTIM(slot) -> Claim(slot)
    :: else
    fi;
#endif
    if /* CoverSockets. */
    :: hold == NONE && UNPOLLED(slot) ->
      Summon(slot);
      ticking[slot] = ticking[slot] || !summoned[slot]
    :: else
    fi;
    slot = NONE
  }
  goto Dispatch;

  /* And the rest of HandOff. */
Begin:
  if
  :: atomic { /* BeginLoose. The slot stays SCHEDULING, and goes to another. */
      next == background ->
      NextRun();
      Add(next, LOOSE(hold));
      unwoken = true;
      next = NONE
    }
    goto Dispatch
  :: atomic {
      next != background ->
      NextRun();
#ifndef WITHOUT_BEGIN_BY_GRANTER
      state[hold] = RUNNING;
#endif
      holder[hold] = next;
      slot = hold;
      hold = NONE
    }
  fi;
  d_step {
#ifndef WITHOUT_COVER
    Cover(slot);
#endif
    Wake(next);
    WakeLoose();
    slot = NONE;
    next = NONE
  }
  goto end_Resume
}

/* A plain thread, which spawns the fibers. Slot 0's idle worker starts them. */
active proctype Main() {
  atomic {
    if
    :: slots = 1; has_socket = true; stray_event = true
    :: slots = 1; has_socket = true; wary = true
    :: slots = 1; has_socket = true; at_limit = true
    :: slots = 2
    :: slots = 1; has_alarm = true
    :: slots = 1; background = WAITER
    fi;
    Add(WAITER, READY(0));
    Add(HOG, READY(0));
    Add(LATE, READY(0));
    Summon(0)
  }
  timeout -> /* Nothing can move any more. */
  assert(step[WAITER] == DONE && step[HOG] == DONE && step[LATE] == DONE);
  assert(state[0] == IDLE && state[1] == IDLE && !ticking[0] && !ticking[1]);
  assert(!UNPOLLED(0))
}
