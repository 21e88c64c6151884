#ifndef BATON_INTERNAL_EXPORT_H_
#define BATON_INTERNAL_EXPORT_H_

// Marks what the shared library exports. Everything else is hidden.
#define BATON_API [[gnu::visibility("default")]]

// Thread-local data that is reached without a call, and so is safe in a signal
// handler.
#define BATON_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) __thread

#endif  // BATON_INTERNAL_EXPORT_H_
