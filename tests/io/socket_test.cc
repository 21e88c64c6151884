#include "baton/socket.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>
#include <string>
#include <vector>

#include "baton/cancel.h"
#include "baton/scope.h"
#include "baton/select.h"
#include "gmock/gmock.h"
#include "runtime/io/address.h"
#include "tests/io/sockets.h"

namespace baton::test {
namespace {

using testing::HasSubstr;

constexpr absl::Duration kNow = absl::ZeroDuration();

TEST(Address, ParsesEachForm) {
  const auto parse = [](std::string_view text) {
    const internal::ParsedAddress parsed = internal::ParseAddress(text).value();
    return parsed.name + " " +
           (parsed.is_unix ? "unix" : std::to_string(parsed.port));
  };
  EXPECT_EQ(parse("127.0.0.1:80"), "127.0.0.1 80");
  EXPECT_EQ(parse("[::1]:65535"), "::1 65535");
  EXPECT_EQ(parse("[fe80::1%lo]:1"), "fe80::1%lo 1");
  EXPECT_EQ(parse(":0"), " 0");
  EXPECT_EQ(parse("unix:a:b"), "a:b unix");
  EXPECT_EQ(parse("/run/a"), "/run/a unix");
  EXPECT_EQ(parse("unix:@a"), "@a unix");
}

TEST(Address, RefusesWhatIsMalformed) {
  using std::string_literals::operator""s;
  for (const std::string& text : {""s,
                                  "80"s,
                                  "a:"s,
                                  "a:65536"s,
                                  "a:-1"s,
                                  "a:+1"s,
                                  "a:1x"s,
                                  "a: 1"s,
                                  "::1:80"s,
                                  "[::1]"s,
                                  "[::1:80"s,
                                  "[]:80"s,
                                  "a b:80"s,
                                  "a\0b:80"s,
                                  "http://a:80"s,
                                  "unix:"s,
                                  "unix:@"s,
                                  "unix:a\0b"s,
                                  "unix:" + std::string(108, 'a'),
                                  std::string(256, 'a') + ":80"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(internal::ParseAddress(text).status()))
        << text;
  }
}

TEST(Address, NoHostMeansEveryInterfaceOrThisMachine) {
  const auto resolve = [](internal::AddressUse use) {
    const auto found = internal::Resolve({.port = 80}, use, /*look_up=*/false);
    std::vector<std::string> texts;
    for (const auto& address : found.value()) {
      texts.push_back(internal::FormatAddress(address));
    }
    return texts;
  };
  EXPECT_THAT(resolve(internal::AddressUse::kListen),
              testing::ElementsAre("[::]:80", "0.0.0.0:80"));
  EXPECT_THAT(resolve(internal::AddressUse::kConnect),
              testing::UnorderedElementsAre("[::1]:80", "127.0.0.1:80"));
}

void ExpectConversation(Socket& listener, const std::string& address) {
  Fiber<> server = Spawn([&] {
    Socket socket = listener.Accept().value();
    Send(socket, "<" + Receive(socket) + ">");
  });
  Socket client = Socket::Connect(address).value();
  EXPECT_EQ(client.PeerAddress(), listener.LocalAddress());
  Send(client, "ping");
  EXPECT_TRUE(client.CloseWrite().ok());
  EXPECT_EQ(Receive(client), "<ping>");
  server.Join();
}

ISOLATED_TEST(Sockets, TalkOverIpv4) {
  Socket listener = ListenLocally();
  ExpectConversation(listener, listener.LocalAddress().value());
}

ISOLATED_TEST(Sockets, TalkOverIpv6) {
  absl::StatusOr<Socket> listener = Socket::Listen("[::1]:0");
  SKIP_UNLESS_OK(listener.status());
  EXPECT_THAT(listener->LocalAddress().value(), testing::StartsWith("[::1]:"));
  ExpectConversation(*listener, listener->LocalAddress().value());
}

ISOLATED_TEST(Sockets, TalkOverUnixSockets) {
  const std::string name = "baton-test-" + std::to_string(getpid());
  for (const std::string& address : {"unix:@" + name, "unix:/tmp/" + name}) {
    Socket listener = Socket::Listen(address).value();
    EXPECT_EQ(listener.LocalAddress().value(), address);
    EXPECT_FALSE(Socket::Listen(address).ok());
    ExpectConversation(listener, address);
  }
  EXPECT_EQ(unlink(("/tmp/" + name).c_str()), 0);
}

ISOLATED_TEST(Sockets, ResolveNamesAndTryEachAddress) {
  Socket listener = Socket::Listen("localhost:0").value();
  const std::string address = listener.LocalAddress().value();
  const std::string port = address.substr(address.rfind(':'));
  InFiber([&] { ExpectConversation(listener, "localhost" + port); });
  ExpectConversation(listener, port);
}

ISOLATED_TEST(Sockets, ErrorsNameTheAddressAndTheCause) {
  Socket listener = ListenLocally();
  const std::string address = listener.LocalAddress().value();
  EXPECT_THAT(Socket::Listen(address).status().ToString(),
              AllOf(HasSubstr(address), HasSubstr("already in use")));
  // A port that is ours, and on which nothing listens.
  SocketPair pair = TcpPair();
  const std::string deaf = pair.near.LocalAddress().value();
  EXPECT_THAT(Socket::Connect(deaf).status().ToString(),
              AllOf(HasSubstr(deaf), HasSubstr("refused")));
  EXPECT_THAT(Socket::Connect("\x1b").status().ToString(),
              AllOf(HasSubstr("\\x1b"), HasSubstr("HOST:PORT")));
  EXPECT_THAT(pair.near.Accept().status().ToString(),
              HasSubstr("not listening"));
  EXPECT_TRUE(absl::IsInvalidArgument(pair.near.Read({}).status()));
}

ISOLATED_TEST(Sockets, AreSetUpForServers) {
  SocketPair pair = TcpPair();
  for (const int fd : {pair.near.fd(), pair.far.fd()}) {
    int no_delay = 0;
    socklen_t size = sizeof(no_delay);
    getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
    EXPECT_EQ(no_delay, 1);
    EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
  }
}

ISOLATED_TEST(Sockets, ConnectWaitsForRoomInTheBacklog) {
  const std::string unix_name = "unix:@baton-full-" + std::to_string(getpid());
  for (const std::string& wanted : {std::string("127.0.0.1:0"), unix_name}) {
    Socket listener = Socket::Listen(wanted).value();
    ASSERT_EQ(listen(listener.fd(), 0), 0);
    const std::string address = listener.LocalAddress().value();
    const Socket first = Socket::Connect(address).value();
    ASSERT_TRUE(Select({listener.OnReadable()}).ok());
    EXPECT_TRUE(absl::IsDeadlineExceeded(
        Socket::Connect(address, absl::Milliseconds(15)).status()));
    auto cancelled = Spawn([&] { return Socket::Connect(address).status(); });
    AwaitWaiting(1);
    cancelled.Cancel();
    EXPECT_TRUE(absl::IsCancelled(cancelled.Join()));
  }
}

ISOLATED_TEST(Sockets, AdoptAPipeAndRaiseNoSigpipe) {
  std::signal(SIGPIPE, SIG_DFL);
  std::array<int, 2> fds{};
  ASSERT_EQ(pipe(fds.data()), 0);
  Socket in = Socket::Adopt(fds[0]).value();
  Socket out = Socket::Adopt(fds[1]).value();
  auto writer = Spawn([&] { return out.Write(Flood()); });
  EXPECT_EQ(Receive(in, 200'000).size(), 200'000);
  in.Close();
  EXPECT_THAT(writer.Join().ToString(), HasSubstr("Broken pipe"));
}

ISOLATED_TEST(Sockets, AFailedAdoptLeavesTheDescriptorAlone) {
  EXPECT_TRUE(absl::IsInvalidArgument(Socket::Adopt(-1).status()));
  const int file = memfd_create("regular", 0);
  const int flags = fcntl(file, F_GETFL);
  EXPECT_THAT(Socket::Adopt(file).status().ToString(), HasSubstr("polled"));
  EXPECT_EQ(fcntl(file, F_GETFL), flags);
  close(file);
  SocketPair pair = UnixPair();
  EXPECT_THAT(Socket::Adopt(pair.near.fd()).status().ToString(),
              HasSubstr("another Socket"));
  Send(pair.far, "a");
  EXPECT_EQ(Receive(pair.near, 1), "a");
}

ISOLATED_TEST(Sockets, ReadinessBeatsTheDeadlineAndCancellationBeatsBoth) {
  StartInOrder();  // So that nothing polls while the fiber runs.
  SocketPair pair = TcpPair();
  InFiber([&] {
    EXPECT_TRUE(absl::IsDeadlineExceeded(TryRead(pair.near, kNow)));
    Send(pair.far, "a");
    EXPECT_TRUE(TryRead(pair.near, kNow).ok());
  });
  Send(pair.far, "b");
  Scope scope;
  scope.Cancel();
  scope.Spawn([&] {
    EXPECT_TRUE(absl::IsCancelled(TryRead(pair.near)));
    EXPECT_TRUE(absl::IsCancelled(pair.near.Write("lost")));
  });
  scope.Join().IgnoreError();
  EXPECT_EQ(Receive(pair.near, 1), "b");
  EXPECT_TRUE(absl::IsDeadlineExceeded(TryRead(pair.far, kNow)));
}

// Runs `check` on a fiber that waits in each of Read, Write and Accept.
void ForEachWait(absl::FunctionRef<void(Socket&, Fiber<absl::Status>&)> check,
                 const FiberOptions& options = {}) {
  SocketPair pair = TcpPair();
  auto reader = Spawn(options, [&] { return TryRead(pair.near); });
  check(pair.near, reader);
  pair = TcpPair();
  auto writer = Spawn(options, [&] { return pair.near.Write(Flood()); });
  check(pair.near, writer);
  Socket listener = ListenLocally();
  auto acceptor = Spawn(options, [&] { return listener.Accept().status(); });
  check(listener, acceptor);
}

ISOLATED_TEST(Sockets, EveryWaitEndsOnCancellationOrExpiry) {
  ForEachWait([](Socket&, Fiber<absl::Status>& fiber) {
    AwaitWaiting(1);
    fiber.Cancel();
    EXPECT_TRUE(absl::IsCancelled(fiber.Join()));
  });
  ForEachWait(
      [](Socket&, Fiber<absl::Status>& fiber) {
        EXPECT_TRUE(absl::IsDeadlineExceeded(fiber.Join()));
      },
      {.deadline = absl::Milliseconds(10)});
  SocketPair pair = TcpPair();
  const absl::Duration soon = absl::Milliseconds(2);
  EXPECT_TRUE(absl::IsDeadlineExceeded(pair.near.Write(Flood(), soon)));
  EXPECT_TRUE(absl::IsDeadlineExceeded(ListenLocally().Accept(soon).status()));
}

ISOLATED_TEST(Sockets, AWaiterNeverTouchesTheNextOwnerOfItsNumber) {
  ForEachWait([](Socket& socket, Fiber<absl::Status>& fiber) {
    AwaitWaiting(1);
    const int number = socket.fd();
    const int next = eventfd(7, 0);
    socket.Close();
    CopyOnceFree(next, number);
    Socket successor = Socket::Adopt(number).value();
    EXPECT_THAT(fiber.Join().ToString(), HasSubstr("closed"));
    socket.Close();
    EXPECT_EQ(socket.fd(), -1);
    EXPECT_TRUE(absl::IsFailedPrecondition(socket.Write("12345678")));
    eventfd_t value = 0;
    EXPECT_EQ(eventfd_read(successor.fd(), &value), 0);
    EXPECT_EQ(value, 7);
  });
}

ISOLATED_TEST(Sockets, CloseRacesWithReadsAndReuse) {
  for (int round = 0; round < 300; ++round) {
    SocketPair old = UnixPair();
    auto reader = Spawn([&] {
      for (char byte = 0;;) {
        const absl::Status status = old.near.Read({&byte, 1}, kNow).status();
        if (!absl::IsDeadlineExceeded(status)) return status;
      }
    });
    Burn(absl::Microseconds(round % 50));
    old.near.Close();
    SocketPair fresh = UnixPair();
    Send(fresh.far, "a");
    ASSERT_TRUE(absl::IsFailedPrecondition(reader.Join()));
    ASSERT_TRUE(TryRead(fresh.near, kNow).ok());
  }
}

ISOLATED_TEST(Sockets, MayBeDestroyedUnderAWaiter) {
  SocketPair pair = TcpPair();
  auto socket = std::make_unique<Socket>(std::move(pair.near));
  auto reader = Spawn([waited = socket.get()] { return TryRead(*waited); });
  AwaitWaiting(1);
  socket.reset();
  EXPECT_TRUE(absl::IsFailedPrecondition(reader.Join()));
  EXPECT_TRUE(absl::IsFailedPrecondition(TryRead(pair.near)));
  EXPECT_EQ(Select({pair.near.OnReadable()}).value(), 0);
}

ISOLATED_TEST(Sockets, AReaderThatTimesOutLeavesTheWriterWaiting) {
  SocketPair pair = TcpPair();
  auto writer = Spawn([&] { return pair.near.Write(Flood()); });
  AwaitWaiting(1);
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      InFiber([&] { return TryRead(pair.near, absl::Milliseconds(2)); })));
  EXPECT_EQ(Receive(pair.far, Flood().size()).size(), Flood().size());
  EXPECT_TRUE(writer.Join().ok());
}

ISOLATED_TEST(Sockets, AResetFailsTheReaderAndTheWriter) {
  std::signal(SIGPIPE, SIG_DFL);
  SocketPair pair = TcpPair();
  auto writer = Spawn([&] { return pair.near.Write(Flood()); });
  auto reader = Spawn([&] { return Receive(pair.near); });
  AwaitWaiting(2);
  Reset(pair.far);
  EXPECT_FALSE(writer.Join().ok());
  EXPECT_EQ(reader.Join(), "");
  EXPECT_THAT(pair.near.Write("a").ToString(), HasSubstr("Broken pipe"));
}

// In each case one edge announces more than one read can take.
ISOLATED_TEST(Sockets, AShortReadHidesNothing) {
  Start(kUnsliced);
  InFiber([] {
    SocketPair ended = TcpPair();
    Send(ended.far, "last");
    ended.far.Close();
    SocketPair urgent = TcpPair();
    ASSERT_EQ(send(urgent.far.fd(), "ab!", 3, MSG_OOB), 3);
    Send(urgent.far, "cd");
    std::array<int, 2> fds{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()), 0);
    SocketPair packets{Socket::Adopt(fds[0]).value(),
                       Socket::Adopt(fds[1]).value()};
    Send(packets.far, "a");
    Send(packets.far, "b");
    baton::SleepFor(absl::Milliseconds(2));  // The poller collects every edge.

    for (Socket* socket : {&ended.near, &urgent.near, &packets.near}) {
      EXPECT_TRUE(TryRead(*socket).ok());
      EXPECT_TRUE(TryRead(*socket).ok());
    }
  });
}

ISOLATED_TEST(Sockets, SelectSeesLevelsAndConsumesNothing) {
  SocketPair quiet = TcpPair();
  Socket event = Socket::Adopt(eventfd(0, 0)).value();
  const auto select = [&](Deadline deadline) {
    return Select({quiet.near.OnReadable(), event.OnReadable()}, deadline);
  };
  for (int round = 0; round < 200; ++round) {
    auto waiter = Spawn([&] { return select({}); });
    eventfd_write(event.fd(), 1);
    ASSERT_EQ(waiter.Join().value(), 1);
    ASSERT_EQ(select(kNow).value(), 1);
    eventfd_t value = 0;
    ASSERT_EQ(eventfd_read(event.fd(), &value), 0);
    ASSERT_FALSE(select(absl::Microseconds(20)).ok());
  }
  EXPECT_TRUE(Select({quiet.near.OnWritable()}, kNow).ok());
  EXPECT_FALSE(quiet.near.Write(Flood(), kNow).ok());
  auto writable = Spawn([&] { return Select({quiet.near.OnWritable()}); });
  auto drain = Spawn([&] { Receive(quiet.far); });
  EXPECT_TRUE(writable.Join().ok());
}

ISOLATED_TEST(Sockets, EveryAcceptorGetsAConnection) {
  Socket listener = ListenLocally();
  Scope acceptors;
  for (int i = 0; i < 8; ++i) {
    acceptors.Spawn([&] { return listener.Accept().status(); });
  }
  AwaitWaiting(8);
  std::vector<Socket> clients(8);
  for (Socket& client : clients) {
    client = Socket::Connect(listener.LocalAddress().value()).value();
  }
  EXPECT_TRUE(acceptors.Join().ok());
}

ISOLATED_TEST(Sockets, RandomDeadlinesLoseNoByteAndKeepErrno) {
  std::mt19937 random(1);
  std::string sent(300'000, '\0');
  for (char& byte : sent) byte = static_cast<char>(random());
  SocketPair pair = TcpPair();
  auto writer = Spawn([&, sizes = std::mt19937(2)]() mutable {
    for (std::string_view rest = sent; !rest.empty();) {
      const std::string_view piece = rest.substr(0, 1 + sizes() % 600);
      Send(pair.far, piece);
      rest.remove_prefix(piece.size());
      baton::SleepFor(absl::Microseconds(sizes() % 30));
    }
    pair.far.Close();
  });
  InFiber([&] {
    std::string received;
    for (std::array<char, 600> buffer;;) {
      const Deadline deadline =
          random() % 2 == 0 ? Deadline() : absl::Microseconds(random() % 30);
      errno = EDOM;
      const absl::StatusOr<size_t> size =
          pair.near.Read({buffer.data(), 1 + random() % 600}, deadline);
      ASSERT_EQ(errno, EDOM);
      if (size.ok() && *size == 0) break;
      received.append(buffer.data(), size.value_or(0));
    }
    EXPECT_TRUE(received == sent);
  });
}

}  // namespace
}  // namespace baton::test
