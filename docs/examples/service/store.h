// The service's handlers and its background job: ordinary blocking code on
// SQLite, which knows nothing of baton.
//
//   GET /items/N    the item with that number
//   PUT /items/N    replaces it, durably
//   GET /export/N   up to 5,000 items from N on, one a line

#ifndef BATON_DOCS_EXAMPLES_SERVICE_STORE_H_
#define BATON_DOCS_EXAMPLES_SERVICE_STORE_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "docs/examples/service/http.h"

namespace service {

// Any threads may use it at once.
class Store {
 public:
  // Creates the file if need be. Throws std::runtime_error if it cannot.
  explicit Store(std::string path);
  ~Store();

  Response Handle(const Request& request);

  // Writes a copy of the database to PATH.backup. Throws std::runtime_error.
  void BackUp();

 private:
  class Connection;

  template <class Read>
  Response WithReader(Read read);

  const std::string path_;
  std::mutex writing_;
  std::unique_ptr<Connection> writer_;
  // A free list and not a thread_local, since there may be many threads.
  std::mutex readers_mutex_;
  std::vector<std::unique_ptr<Connection>> idle_readers_;
};

}  // namespace service

#endif  // BATON_DOCS_EXAMPLES_SERVICE_STORE_H_
