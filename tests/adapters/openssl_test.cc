#include "baton/adapters/openssl.h"

#include <string>
#include <utility>

#include "baton/fiber.h"
#include "gtest/gtest.h"
#include "tests/adapters/credentials.h"
#include "tests/support/runtime.h"

namespace baton {
namespace {

// Echoes one small read a run, and so leaves most of a record in OpenSSL.
absl::Status ServeEcho(Socket listener, SSL_CTX* context) {
  const auto echo = [](baton::TlsStream& stream) {
    char buffer[64];
    absl::StatusOr<size_t> size = stream.Read(buffer);
    return size.ok() && *size > 0 && stream.Write({buffer, *size}).ok();
  };
  // With one handler at a time, a slow client must not hold it.
  return baton::Serve(std::move(listener),
                      [&] { return baton::WithTls(context, echo); },
                      {.max_concurrency = 1});
}

std::string ReadExactly(TlsStream& stream, size_t size) {
  std::string text(size, '\0');
  for (std::span<char> rest = text; !rest.empty();) {
    const absl::StatusOr<size_t> got = stream.Read(rest);
    if (got.value_or(0) == 0) return got.status().ToString();
    rest = rest.subspan(*got);
  }
  return text;
}

class Tls : public test::RuntimeTest {
 protected:
  void SetUp() override {
    RuntimeTest::SetUp();
    listener_ = Socket::Listen("127.0.0.1:0").value();
    address_ = listener_.LocalAddress().value();
  }
  void TearDown() override {
    listener_.Close();
    RuntimeTest::TearDown();
  }

  Fiber<> StartEcho() {
    return Spawn([this] {
      EXPECT_TRUE(absl::IsCancelled(
          ServeEcho(std::move(listener_), credentials_.server.get())));
    });
  }

  Socket Dial() { return Socket::Connect(address_).value(); }
  SSL_CTX* client() const { return credentials_.client.get(); }

  void ExpectServed() {
    Socket socket = Dial();
    TlsStream stream(socket, client());
    ASSERT_EQ(stream.Connect("127.0.0.1"), absl::OkStatus());
    ASSERT_TRUE(stream.Write("ping").ok());
    EXPECT_EQ(ReadExactly(stream, 4), "ping");
  }

  test::Credentials credentials_;
  Socket listener_;
  std::string address_;
};

// The records that writing each of `texts` makes, unsent.
std::string Seal(TlsStream& stream, std::initializer_list<std::string> texts) {
  BIO* const wire = SSL_get_wbio(stream.ssl());
  BIO* const memory = BIO_new(BIO_s_mem());
  BIO_up_ref(wire);
  SSL_set0_wbio(stream.ssl(), memory);
  for (const std::string& text : texts) EXPECT_TRUE(stream.Write(text).ok());
  char* bytes = nullptr;
  const long size = BIO_get_mem_data(memory, &bytes);
  std::string records(bytes, size);
  SSL_set0_wbio(stream.ssl(), wire);
  return records;
}

TEST_F(Tls, BufferedInputStrandsNoRequest) {
  const Fiber<> server = StartEcho();
  for (const int version : {TLS1_2_VERSION, TLS1_3_VERSION}) {
    SSL_CTX_set_max_proto_version(client(), version);
    Socket socket = Dial();
    TlsStream stream(socket, client());
    ASSERT_EQ(stream.Connect("localhost"), absl::OkStatus());
    EXPECT_EQ(SSL_version(stream.ssl()), version);
    // The rest of a record, and then whole records that were read ahead.
    const std::string large(20'000, 'x');
    ASSERT_TRUE(stream.Write(large).ok());
    EXPECT_EQ(ReadExactly(stream, large.size()), large);
    ASSERT_TRUE(socket.Write(Seal(stream, {"a", "b", "c"})).ok());
    EXPECT_EQ(ReadExactly(stream, 3), "abc");

    char byte[1];
    ASSERT_TRUE(stream.CloseWrite().ok());
    EXPECT_EQ(stream.Read(byte), absl::StatusOr<size_t>(0));
  }
}

TEST_F(Tls, SlowClientsHoldNoHandler) {
  const Fiber<> server = StartEcho();
  Socket mid_handshake = Dial();
  ASSERT_TRUE(mid_handshake.Write("\x16\x03\x01").ok());
  Socket socket = Dial();
  TlsStream stream(socket, client());
  ASSERT_TRUE(stream.Connect("localhost").ok());
  for (const char byte : Seal(stream, {"slow"})) {
    ASSERT_TRUE(socket.Write({&byte, 1}).ok());
    ExpectServed();
  }
  EXPECT_EQ(ReadExactly(stream, 4), "slow");
}

TEST_F(Tls, ClosesAConnectionThatIsNotTls) {
  const Fiber<> server = StartEcho();
  Socket socket = Dial();
  ASSERT_TRUE(socket.Write("GET / HTTP/1.1\r\n\r\n").ok());
  for (char alert[64]; socket.Read(alert).value_or(0) > 0;) {
  }
  ExpectServed();
}

TEST_F(Tls, ConnectChecksTheCertificate) {
  const Fiber<> server = StartEcho();
  const auto connect = [&](SSL_CTX* context, const std::string& host) {
    Socket socket = Dial();
    return TlsStream(socket, context).Connect(host);
  };
  EXPECT_EQ(connect(client(), "other.test"),
            absl::UnauthenticatedError("TLS: hostname mismatch"));
  EXPECT_TRUE(absl::IsUnauthenticated(connect(client(), "127.0.0.2")));
  EXPECT_TRUE(absl::IsUnauthenticated(
      connect(test::Credentials().client.get(), "localhost")));
  EXPECT_TRUE(absl::IsInvalidArgument(connect(client(), "")));
  EXPECT_THROW(connect(nullptr, "localhost").IgnoreError(),
               std::invalid_argument);
}

TEST_F(Tls, AnInterruptedReadLosesNothingAndATruncatedOneFails) {
  Socket near = Dial();
  Socket far = listener_.Accept().value();
  TlsStream sender(near, client());
  TlsStream receiver(far, credentials_.server.get());
  Fiber<absl::Status> accepting = Spawn([&] { return receiver.Accept(); });
  ASSERT_TRUE(sender.Connect("localhost").ok());
  ASSERT_TRUE(accepting.Join().ok());

  char buffer[8];
  const std::string record = Seal(sender, {"whole"});
  ASSERT_TRUE(near.Write(record.substr(0, 9)).ok());
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      receiver.Read(buffer, absl::Milliseconds(1)).status()));
  auto reading = Spawn([&] { return receiver.Read(buffer).status(); });
  reading.Cancel();
  EXPECT_TRUE(absl::IsCancelled(reading.Join()));
  ASSERT_TRUE(near.Write(record.substr(9)).ok());
  EXPECT_EQ(ReadExactly(receiver, 5), "whole");

  ASSERT_TRUE(near.CloseWrite().ok());
  const absl::Status cut = receiver.Read(buffer).status();
  EXPECT_EQ(cut, absl::UnavailableError("TLS: unexpected eof while reading"));
  EXPECT_EQ(receiver.Write("more"), cut);
}

}  // namespace
}  // namespace baton
