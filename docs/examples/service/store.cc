#include "docs/examples/service/store.h"

#include <sqlite3.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace service {

class Store::Connection {
 public:
  using OnRow = absl::FunctionRef<void(int64_t number, std::string text)>;

  explicit Connection(const std::string& path) {
    sqlite3* db = nullptr;
    const int result = sqlite3_open_v2(
        path.c_str(), &db,
        SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
        nullptr);
    db_.reset(db);
    Check(result == SQLITE_OK);
    sqlite3_busy_timeout(db, 5000);
  }

  // `sql` is a literal, in which ?1 is `number` and ?2 is `text`.
  void Run(
      const char* sql, int64_t number = 0, std::string_view text = "",
      OnRow on_row = [](int64_t, const std::string&) {}) {
    sqlite3_stmt* const statement = Prepared(sql);
    const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
    const int parameters = sqlite3_bind_parameter_count(statement);
    if (parameters >= 1) sqlite3_bind_int64(statement, 1, number);
    if (parameters >= 2) {
      sqlite3_bind_text(statement, 2, text.data(),
                        static_cast<int>(text.size()), SQLITE_STATIC);
    }
    int result = 0;
    while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
      const auto* bytes =
          static_cast<const char*>(sqlite3_column_blob(statement, 1));
      on_row(sqlite3_column_int64(statement, 0),
             {bytes, bytes + sqlite3_column_bytes(statement, 1)});
    }
    Check(result == SQLITE_DONE);
  }

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  void Check(bool ok) const {
    if (!ok) throw std::runtime_error(sqlite3_errmsg(db_.get()));
  }

  sqlite3_stmt* Prepared(const char* sql) {
    const auto found = statements_.find(sql);
    if (found != statements_.end()) return found->second.get();
    sqlite3_stmt* made = nullptr;
    Check(sqlite3_prepare_v2(db_.get(), sql, -1, &made, nullptr) == SQLITE_OK);
    statements_.emplace(sql, Statement(made, &sqlite3_finalize));
    return made;
  }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> db_{nullptr, &sqlite3_close};
  std::map<const char*, Statement> statements_;
};

Store::Store(std::string path) : path_(std::move(path)) {
  // The statistics put one lock around every allocation of every thread.
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  writer_ = std::make_unique<Connection>(path_);
  writer_->Run("PRAGMA journal_mode = WAL");
  writer_->Run(
      "CREATE TABLE IF NOT EXISTS items (number INTEGER PRIMARY KEY, text)");
}

Store::~Store() = default;

template <class Read>
Response Store::WithReader(Read read) {
  std::unique_ptr<Connection> reader;
  if (const std::lock_guard lock(readers_mutex_); !idle_readers_.empty()) {
    reader = std::move(idle_readers_.back());
    idle_readers_.pop_back();
  }
  if (reader == nullptr) reader = std::make_unique<Connection>(path_);
  Response response = read(*reader);
  const std::lock_guard lock(readers_mutex_);
  idle_readers_.push_back(std::move(reader));
  return response;
}

Response Store::Handle(const Request& request) try {
  const size_t slash = request.path.rfind('/') + 1;
  const std::string action =
      absl::StrCat(request.method, " ", request.path.substr(0, slash));
  int64_t number = 0;
  const bool numbered = absl::SimpleAtoi(request.path.substr(slash), &number);

  if (numbered && action == "GET /items/") {
    return WithReader([&](Connection& reader) {
      Response response = {404, "no such item\n"};
      reader.Run("SELECT * FROM items WHERE number = ?1", number, "",
                 [&](int64_t, std::string text) {
                   response = {200, std::move(text)};
                 });
      return response;
    });
  }
  if (numbered && action == "GET /export/") {
    return WithReader([&](Connection& reader) {
      Response response;
      reader.Run("SELECT * FROM items WHERE number >= ?1 LIMIT 5000", number,
                 "", [&](int64_t found, const std::string& text) {
                   absl::StrAppend(&response.body, found, " ",
                                   absl::CEscape(text), "\n");
                 });
      return response;
    });
  }
  if (numbered && action == "PUT /items/") {
    constexpr size_t kMaxItemBytes = 4096;
    if (request.body.size() > kMaxItemBytes) {
      return {413, absl::StrCat("an item may have at most ", kMaxItemBytes,
                                " bytes\n")};
    }
    const std::lock_guard lock(writing_);
    writer_->Run("REPLACE INTO items VALUES (?1, ?2)", number, request.body);
    return {200, "stored\n"};
  }
  return {404, "there are GET and PUT /items/N, and GET /export/N\n"};
} catch (const std::runtime_error& error) {
  return {500, absl::StrCat(error.what(), "\n")};
}

void Store::BackUp() {
  const std::string partial = path_ + ".partial";
  std::filesystem::remove(partial);
  Connection(path_).Run("VACUUM INTO ?2", 0, partial);
  std::filesystem::rename(partial, path_ + ".backup");
}

}  // namespace service
