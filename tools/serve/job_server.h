#ifndef BATON_TOOLS_SERVE_JOB_SERVER_H_
#define BATON_TOOLS_SERVE_JOB_SERVER_H_

#include "baton/serve.h"

namespace baton::serve {

// The handler of one connection that speaks the protocol of job_session.h.
Handler NewJobHandler();
// The same, but it answers 503 when it is Overloaded.
Handler NewSheddingJobHandler();

// Raises the limit on open files as far as is allowed, and returns it.
size_t RaiseFileLimit();

}  // namespace baton::serve

#endif  // BATON_TOOLS_SERVE_JOB_SERVER_H_
