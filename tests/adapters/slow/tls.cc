// The job server under TLS, and the example service.

#include <sqlite3.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <random>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "baton/adapters/openssl.h"
#include "baton/fiber.h"
#include "docs/examples/service/service.h"
#include "tests/adapters/credentials.h"
#include "tests/adapters/slow/compare.h"
#include "tests/adapters/slow/https.h"
#include "tools/bench/harness/measure.h"

namespace baton::bench {
namespace {

constexpr char kFollowersRow[] = "followers, 64 threads";

const test::Credentials& Keys() {
  static const auto* const keys = new test::Credentials;
  return *keys;
}

Consumer NewJobConsumer() {
  return
      [session = std::make_shared<serve::JobSession>()](auto input, auto send) {
        return session->Consume(input, send) == serve::JobSession::Next::kRead;
      };
}

Handler NewTlsJobHandler() {
  return WithTls(
      Keys().server.get(), [consume = NewJobConsumer()](TlsStream& stream) {
        std::array<char, 4096> buffer;
        const size_t size = stream.Read(buffer).value_or(0);
        return size > 0 &&
               consume({buffer.data(), size}, [&](std::string_view reply) {
                 return stream.Write(reply).ok();
               });
      });
}

int ServeTlsJobs(const Duties& duties) {
  return Spawn([&] {
           return Serve(Socket::Adopt(duties.listener).value(),
                        NewTlsJobHandler);
         })
      .Join()
      .raw_code();
}

int FollowTlsJobs(const Duties& duties) {
  FollowHttps(duties.listener, Keys().server.get(), NewJobConsumer);
}

// The service's requests, named by the jobs that they resemble.
constexpr serve::Job kExport = {.cpu_us = 3000};
constexpr serve::Job kPut = {.block_us = 1000};
constexpr int kItems = 20'000;

std::string ServiceRequest(const serve::Job& job) {
  static std::minstd_rand random;
  if (job == kExport) {
    return absl::StrCat("GET /export/", random() % (kItems / 2),
                        " HTTP/1.1\r\nAccept-Encoding: zstd\r\n\r\n");
  }
  return absl::StrCat(job == kPut ? "PUT" : "GET", " /items/",
                      random() % kItems,
                      job == kPut ? " HTTP/1.1\r\nContent-Length: 3\r\n\r\nnew"
                                  : " HTTP/1.1\r\n\r\n");
}

// Servers are killed, so the parent of them all makes and removes their folder.
const std::filesystem::path& Folder() {
  static const std::filesystem::path folder = [] {
    std::string name = std::filesystem::temp_directory_path() / "baton.XXXXXX";
    if (mkdtemp(name.data()) == nullptr) std::abort();
    if (geteuid() == 0 && chown(name.c_str(), 65534, 65534) != 0) std::abort();
    return name;
  }();
  static const absl::Cleanup remove = [owner = getpid()] {
    if (getpid() == owner) std::filesystem::remove_all(folder);
  };
  return folder;
}

std::unique_ptr<service::Store> NewStore() {
  const std::string path = Folder() / absl::StrCat(getpid());
  auto store = std::make_unique<service::Store>(path);
  const std::string fill = absl::StrCat(
      "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT ",
      kItems,
      ") INSERT INTO items SELECT i, 'item ' || i || ' of ' || "
      "hex(randomblob(8)) FROM n");
  sqlite3* db = nullptr;
  sqlite3_open(path.c_str(), &db);
  sqlite3_exec(db, fill.c_str(), nullptr, nullptr, nullptr);
  sqlite3_close(db);
  return store;
}

int RunService(const Duties& duties) {
  const auto store = NewStore();
  return Spawn([&] {
           return service::Run(*store, Keys().server.get(),
                               Socket::Adopt(duties.listener).value(),
                               Socket::Listen("127.0.0.1:0").value());
         })
      .Join()
      .raw_code();
}

int FollowService(const Duties& duties) {
  const auto store = NewStore();
  std::thread([&] {
    setpriority(PRIO_PROCESS, gettid(), 19);
    for (;; store->BackUp()) BlockFor(service::kBackUpPause);
  }).detach();
  FollowHttps(duties.listener, Keys().server.get(), [&]() -> Consumer {
    const auto session = std::make_shared<service::Session>(
        [&](const service::Request& request) {
          return store->Handle(request);
        });
    return [session](auto input, auto send) {
      return session->Consume(input, send);
    };
  });
}

}  // namespace

Suite TlsSuite(const Settings& settings) {
  return Compare({.models = {{"baton WithTls", ServeTlsJobs},
                             {kFollowersRow, FollowTlsJobs}},
                  .protocol = Https(Keys().client.get(), RequestText)},
                 settings);
}

Suite ServiceSuite(const Settings& settings) {
  Folder();
  Suite suite;
  AddComparison(
      suite,
      {.models = {{"baton", RunService}, {kFollowersRow, FollowService}},
       .protocol = Https(Keys().client.get(), ServiceRequest),
       .per_second = 4000},  // As for the other loads with a background job.
      {.name = "service",
       .title = "reads of one item, but 1% export 5,000 and 1% write one",
       .mix = {{}, {{10, kExport}, {10, kPut}}}},
      settings);
  return suite;
}

}  // namespace baton::bench
