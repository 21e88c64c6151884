// Both ends of `service S { string Call(1: string text) }`, as Thrift's
// compiler would write them.

#ifndef BATON_TESTS_ADAPTERS_THRIFT_SERVICE_H_
#define BATON_TESTS_ADAPTERS_THRIFT_SERVICE_H_

#include <thrift/TProcessor.h>
#include <thrift/protocol/TBinaryProtocol.h>
#include <thrift/transport/TBufferTransports.h>
#include <thrift/transport/TSocket.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace baton::test {

namespace thrift = apache::thrift;
using thrift::protocol::TProtocol;

inline void SendText(TProtocol& out, thrift::protocol::TMessageType type,
                     const std::string& text) {
  out.writeMessageBegin("Call", type, 0);
  out.writeFieldBegin("text", thrift::protocol::T_STRING,
                      type == thrift::protocol::T_CALL ? 1 : 0);
  out.writeString(text);
  out.writeFieldStop();
  out.getTransport()->writeEnd();
  out.getTransport()->flush();
}

inline std::string ReceiveText(TProtocol& in) {
  std::string name;
  std::string text;
  thrift::protocol::TMessageType message_type;
  thrift::protocol::TType field_type;
  int32_t sequence = 0;
  int16_t field = 0;
  in.readMessageBegin(name, message_type, sequence);
  in.readFieldBegin(name, field_type, field);
  in.readString(text);
  in.readFieldBegin(name, field_type, field);
  in.getTransport()->readEnd();
  return text;
}

class TextProcessor final : public thrift::TProcessor {
 public:
  explicit TextProcessor(std::function<std::string(std::string)> handler)
      : handler_(std::move(handler)) {}

  bool process(std::shared_ptr<TProtocol> in, std::shared_ptr<TProtocol> out,
               void*) override {
    SendText(*out, thrift::protocol::T_REPLY, handler_(ReceiveText(*in)));
    return true;
  }

 private:
  const std::function<std::string(std::string)> handler_;
};

struct TextClient {
  explicit TextClient(int port)
      : socket(std::make_shared<thrift::transport::TSocket>("127.0.0.1", port)),
        protocol(
            std::make_shared<thrift::transport::TFramedTransport>(socket)) {
    socket->open();
  }

  void Send(const std::string& text) {
    SendText(protocol, thrift::protocol::T_CALL, text);
  }
  std::string Receive() { return ReceiveText(protocol); }

  const std::shared_ptr<thrift::transport::TSocket> socket;
  thrift::protocol::TBinaryProtocol protocol;
};

}  // namespace baton::test

#endif  // BATON_TESTS_ADAPTERS_THRIFT_SERVICE_H_
