// The part of the service that uses baton.

#ifndef BATON_DOCS_EXAMPLES_SERVICE_SERVICE_H_
#define BATON_DOCS_EXAMPLES_SERVICE_SERVICE_H_

#include <openssl/ssl.h>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/socket.h"
#include "docs/examples/service/store.h"

namespace service {

inline constexpr absl::Duration kBackUpPause = absl::Milliseconds(200);

// Serves `store` on `api` and /metrics on `admin`, and backs the store up,
// until the calling fiber is cancelled or a listener fails. Requests that have
// begun are answered first.
absl::Status Run(Store& store, SSL_CTX* tls, baton::Socket api,
                 baton::Socket admin);

}  // namespace service

#endif  // BATON_DOCS_EXAMPLES_SERVICE_SERVICE_H_
