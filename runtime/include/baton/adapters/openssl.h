// TLS with OpenSSL 3, over a baton::Socket. Link with `pkg-config openssl`.
//
// A server wraps each connection's handler:
//
//   baton::Serve(std::move(listener), [context] {
//     return baton::WithTls(context, [](baton::TlsStream& stream) {
//       char buffer[4096];
//       absl::StatusOr<size_t> size = stream.Read(buffer);
//       return size.ok() && *size > 0 && stream.Write({buffer, *size}).ok();
//     });
//   });
//
// A client:
//
//   baton::TlsStream stream(socket, context);
//   absl::Status status = stream.Connect("example.com", absl::Seconds(1));
//
// The SSL_CTX is the program's: certificates, versions and ciphers go there.

#ifndef BATON_ADAPTERS_OPENSSL_H_
#define BATON_ADAPTERS_OPENSSL_H_

#include <openssl/bio.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509_vfy.h>

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/serve.h"
#include "baton/socket.h"

namespace baton {

// One TLS connection. Its waits are the Socket's, so they hold no slot and end
// on cancellation. As with an SSL object, one caller may use it at a time.
//
// Cancel-safety: a wait for input that is cancelled or times out loses nothing,
// and the call may be repeated. After any other error the stream is broken, and
// every call returns that error. TLS's own errors are Unavailable, with
// OpenSSL's reason, but a certificate that is not trusted is Unauthenticated.
class TlsStream {
 public:
  // `socket` must outlive the stream. Throws std::invalid_argument if `context`
  // is null.
  TlsStream(Socket& socket, SSL_CTX* context) : socket_(&socket) {
    if (context == nullptr) {
      throw std::invalid_argument("a TlsStream needs an SSL_CTX, and got null");
    }
    ssl_.reset(SSL_new(context));
    BIO* const bio = ssl_ != nullptr ? BIO_new(Method()) : nullptr;
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl(), bio, bio);
    SSL_set_read_ahead(ssl(), 1);  // One read a record, and not two.
    SSL_set_accept_state(ssl());
  }
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;

  // The server's side of the handshake. Read and Write do it if need be.
  absl::Status Accept(Deadline deadline = {}) {
    return Run(deadline, deadline, [&] { return SSL_do_handshake(ssl()); });
  }

  // The client's side. The server's certificate must be for `host`, a name or
  // an IP address, and trusted by the context.
  absl::Status Connect(const std::string& host, Deadline deadline = {}) {
    if (SSL_is_server(ssl()) != 0) {
      if (!Expect(host)) {
        return absl::InvalidArgumentError(
            absl::StrCat("not a host name or an IP address: \"", host, "\""));
      }
      SSL_set_verify(ssl(), SSL_VERIFY_PEER, SSL_get_verify_callback(ssl()));
      SSL_set_connect_state(ssl());
    }
    return Run(deadline, deadline, [&] { return SSL_do_handshake(ssl()); });
  }

  // Reads at least one byte, or returns 0 once the peer has ended the stream.
  // A connection that closes without saying so may have been cut short, and is
  // an error unless the context has SSL_OP_IGNORE_UNEXPECTED_EOF.
  absl::StatusOr<size_t> Read(std::span<char> buffer, Deadline deadline = {}) {
    if (buffer.empty()) {
      return absl::InvalidArgumentError(
          "Read needs room for at least one byte");
    }
    size_t size = 0;
    absl::Status status = Run(deadline, deadline, [&] {
      return OrEnd(SSL_read_ex(ssl(), buffer.data(), buffer.size(), &size));
    });
    if (!status.ok()) return status;
    return size;
  }

  // Writes all of `data`.
  absl::Status Write(std::string_view data, Deadline deadline = {}) {
    absl::Status status = broken_;
    // With SSL_MODE_ENABLE_PARTIAL_WRITE, each call writes one record.
    for (size_t size = 0; status.ok() && !data.empty();
         data.remove_prefix(std::exchange(size, 0))) {
      status = Run(deadline, deadline, [&] {
        return SSL_write_ex(ssl(), data.data(), data.size(), &size);
      });
    }
    return status;
  }

  // Ends the stream that the peer reads. This side can still read.
  absl::Status CloseWrite(Deadline deadline = {}) {
    if ((SSL_get_shutdown(ssl()) & SSL_SENT_SHUTDOWN) != 0) return broken_;
    return Run(deadline, deadline,
               [&] { return SSL_shutdown(ssl()) < 0 ? -1 : 1; });
  }

  // Whether OpenSSL holds input that it has taken from the socket. If so, do
  // not wait for the socket to become readable: it may never.
  bool HasBufferedInput() const { return SSL_has_pending(ssl()) != 0; }

  // For the peer's certificate, ALPN and the like.
  SSL* ssl() const { return ssl_.get(); }
  Socket& socket() const { return *socket_; }

 private:
  friend Handler WithTls(SSL_CTX*, absl::AnyInvocable<bool(TlsStream&)>);

  static const BIO_METHOD* Method() {
    static const BIO_METHOD* const method = [] {
      BIO_METHOD* const made =
          BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "baton");
      if (made == nullptr) throw std::bad_alloc();
      BIO_meth_set_read_ex(made, &ReadSocket);
      BIO_meth_set_write_ex(made, &WriteSocket);
      BIO_meth_set_ctrl(made, &Control);
      return made;
    }();
    return method;
  }

  static TlsStream& Of(BIO* bio) {
    return *static_cast<TlsStream*>(BIO_get_data(bio));
  }

  static int ReadSocket(BIO* bio, char* buffer, size_t room, size_t* size) {
    TlsStream& self = Of(bio);
    const absl::StatusOr<size_t> got =
        self.socket_->Read({buffer, room}, self.read_deadline_);
    self.socket_status_ = got.status();
    self.socket_ended_ = got.ok() && *got == 0;
    BIO_clear_retry_flags(bio);
    if (absl::IsDeadlineExceeded(got.status()) ||
        absl::IsCancelled(got.status())) {
      BIO_set_retry_read(bio);
    }
    *size = got.value_or(0);
    return *size > 0 ? 1 : 0;
  }

  // Never to be retried, since part of a record may have gone out.
  static int WriteSocket(BIO* bio, const char* data, size_t size,
                         size_t* written) {
    TlsStream& self = Of(bio);
    self.socket_status_ =
        self.socket_->Write({data, size}, self.write_deadline_);
    BIO_clear_retry_flags(bio);
    *written = self.socket_status_.ok() ? size : 0;
    return self.socket_status_.ok() ? 1 : 0;
  }

  static long Control(BIO* bio, int command, long, void*) {
    if (command == BIO_CTRL_EOF) return Of(bio).socket_ended_ ? 1 : 0;
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  bool Expect(const std::string& host) {
    // OpenSSL takes an empty name to mean any, and a leading dot a subdomain.
    if (host.empty() || host[0] == '.' || host.find('\0') != host.npos) {
      return false;
    }
    const char* const name = host.c_str();
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl()), name) == 1 ||
           (SSL_set_tlsext_host_name(ssl(), name) == 1 &&
            SSL_set1_host(ssl(), name) == 1);
  }

  // Takes the end of the stream for success.
  int OrEnd(int result) const {
    return SSL_get_error(ssl(), result) == SSL_ERROR_ZERO_RETURN ? 1 : result;
  }

  // Makes a call of OpenSSL's, which returns 1 if it succeeds.
  template <class Call>
  absl::Status Run(Deadline to_read, Deadline to_write, Call call) {
    if (!broken_.ok()) return broken_;
    read_deadline_ = to_read;
    write_deadline_ = to_write;
    socket_status_ = absl::OkStatus();
    ERR_clear_error();  // The thread's last fiber may have left some.
    const int result = call();
    if (result == 1) return absl::OkStatus();
    const int error = SSL_get_error(ssl(), result);
    if (error == SSL_ERROR_WANT_READ && !socket_status_.ok()) {
      return socket_status_;
    }
    broken_ = error == SSL_ERROR_SSL || socket_status_.ok() ? TlsError()
                                                            : socket_status_;
    ERR_clear_error();
    return broken_;
  }

  absl::Status TlsError() const {
    const unsigned long error = ERR_peek_error();
    if (ERR_GET_LIB(error) == ERR_LIB_SSL &&
        ERR_GET_REASON(error) == SSL_R_CERTIFICATE_VERIFY_FAILED) {
      return absl::UnauthenticatedError(absl::StrCat(
          "TLS: ",
          X509_verify_cert_error_string(SSL_get_verify_result(ssl()))));
    }
    const char* const reason = ERR_reason_error_string(error);
    return absl::UnavailableError(absl::StrCat(
        "TLS: ", reason != nullptr ? reason : "the connection has ended"));
  }

  // Works through what has arrived, the handshake included, and waits for no
  // more. Returns whether a Read would return at once.
  bool Poll() {
    // For a client that does not read the server's half of the handshake.
    constexpr absl::Duration kTimeToWrite = absl::Seconds(10);
    char first = 0;
    size_t size = 0;
    return Run(absl::ZeroDuration(), kTimeToWrite,
               [&] { return OrEnd(SSL_peek_ex(ssl(), &first, 1, &size)); })
        .ok();
  }

  // One run of a connection of Serve's.
  bool RunHandler(absl::AnyInvocable<bool(TlsStream&)>& handler) {
    while (Poll()) {
      if (!handler(*this) ||
          (SSL_get_shutdown(ssl()) & SSL_RECEIVED_SHUTDOWN) != 0) {
        CloseWrite(absl::ZeroDuration()).IgnoreError();
        return false;
      }
      if (!HasBufferedInput()) break;
    }
    return broken_.ok();
  }

  Socket* socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_{nullptr, &SSL_free};
  Deadline read_deadline_;
  Deadline write_deadline_;
  absl::Status socket_status_;  // Of the last use of the socket in this call.
  bool socket_ended_ = false;
  absl::Status broken_;
};

// As Handler. It runs whenever there is decrypted input or the stream has
// ended, whether the bytes are in the socket or in OpenSSL's buffers, so one
// Read a run strands no request.
using TlsHandler = absl::AnyInvocable<bool(TlsStream&)>;

// Makes a handler for Serve. A connection holds no thread between the steps of
// its handshake, or while a record is incomplete; one whose handshake fails is
// closed, and `handler` never runs. `context` must outlive the result.
inline Handler WithTls(SSL_CTX* context, TlsHandler handler) {
  if (handler == nullptr) return nullptr;
  return [context, handler = std::move(handler),
          stream = std::unique_ptr<TlsStream>()](Socket& socket) mutable {
    if (stream == nullptr) {
      stream = std::make_unique<TlsStream>(socket, context);
    }
    stream->socket_ = &socket;
    return stream->RunHandler(handler);
  };
}

}  // namespace baton

#endif  // BATON_ADAPTERS_OPENSSL_H_
