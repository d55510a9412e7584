// A TCP connection, with TLS or without, on Asio.
#ifndef PLIMSOLL_COORDINATOR_NET_HTTP_BYTE_STREAM_H_
#define PLIMSOLL_COORDINATOR_NET_HTTP_BYTE_STREAM_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace boost::asio::ssl {
class context;
}  // namespace boost::asio::ssl

namespace plimsoll {

class EventLoop;
struct TlsIdentity;

using TlsContext = std::shared_ptr<boost::asio::ssl::context>;

// For TLS 1.2 and later.
absl::StatusOr<TlsContext> NewTlsContext(const TlsIdentity& identity);

// For the loop's thread alone. One read and one write may be under way at once. Each calls `done`
// later, even after Close, and the stream and the buffer must last until then.
class ByteStream {
 public:
  // With how many bytes were moved, or 0 if the connection has ended.
  using Done = std::function<void(size_t bytes)>;

  // Takes over `socket`. With `tls`, the first read shakes hands.
  static std::shared_ptr<ByteStream> Adopt(EventLoop& loop, int socket, const TlsContext& tls);
  virtual ~ByteStream() = default;

  virtual void ReadSome(std::span<char> buffer, Done done) = 0;
  virtual void WriteAll(std::string_view data, Done done) = 0;
  // Tells the peer that nothing more will be sent. `peer_has_finished` sending, or TLS cannot.
  virtual void EndOutput(bool peer_has_finished) = 0;
  virtual void Close() = 0;
  // The memory that it holds.
  virtual int64_t held_bytes() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_HTTP_BYTE_STREAM_H_
