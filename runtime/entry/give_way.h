// How a fiber that could go on gives up its slot: because it is asked to, or by
// the calls in baton/preempt.h.

#ifndef BATON_RUNTIME_ENTRY_GIVE_WAY_H_
#define BATON_RUNTIME_ENTRY_GIVE_WAY_H_

namespace baton::internal {

// The SIGURG handler.
void OnPreemptSignal();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_ENTRY_GIVE_WAY_H_
