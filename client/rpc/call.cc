#include "client/rpc/call.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "common/base/text.h"

namespace opkiln {
namespace {

// Each message follows a compression flag and its big-endian length.
constexpr size_t kPrefixSize = 5;

struct Stream {
  std::string outgoing;
  size_t sent = 0;
  std::string incoming;
  std::optional<int> status;
  std::string status_message;
  bool closed = false;
};

Stream& StreamOf(void* user_data) { return *static_cast<Stream*>(user_data); }

std::string_view Text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

nghttp2_nv Header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

using Session = std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)>;

Session NewSession(Stream& stream) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks, [](auto*, uint8_t, int32_t, const uint8_t* data, size_t size, void* user_data) {
        StreamOf(user_data).incoming.append(Text(data, size));
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](auto*, const nghttp2_frame*, const uint8_t* name, size_t name_size,
                    const uint8_t* value, size_t value_size, uint8_t, void* user_data) {
        const std::string_view text = Text(value, value_size);
        if (Text(name, name_size) == "grpc-status") {
          StreamOf(user_data).status = ParseInteger<int>(text);
        } else if (Text(name, name_size) == "grpc-message") {
          StreamOf(user_data).status_message = text;
        }
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(
      callbacks, [](auto*, int32_t, uint32_t, void* user_data) {
        StreamOf(user_data).closed = true;
        return 0;
      });
  nghttp2_session* session = nullptr;
  nghttp2_session_client_new(&session, callbacks, &stream);
  nghttp2_session_callbacks_del(callbacks);
  return {session, nghttp2_session_del};
}

void Submit(nghttp2_session* session, std::string_view method) {
  // With HTTP/2's default window, the daemon would stop to wait after each 64 KiB of an entry.
  constexpr nghttp2_settings_entry kWindow{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 1 << 30};
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &kWindow, 1);
  nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, kWindow.value);
  const std::string path = "/opkiln.v1.Opkiln/" + std::string(method);
  const std::array headers = {Header(":method", "POST"),
                              Header(":scheme", "http"),
                              Header(":path", path),
                              Header(":authority", "localhost"),
                              Header("content-type", "application/grpc"),
                              Header("te", "trailers")};
  nghttp2_data_provider body{};
  body.read_callback = [](auto*, int32_t, uint8_t* buffer, size_t size, uint32_t* flags,
                          nghttp2_data_source*, void* user_data) {
    Stream& stream = StreamOf(user_data);
    size = stream.outgoing.copy(reinterpret_cast<char*>(buffer), size, stream.sent);
    stream.sent += size;
    if (stream.sent == stream.outgoing.size()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<ssize_t>(size);
  };
  nghttp2_submit_request(session, nullptr, headers.data(), headers.size(), &body, nullptr);
}

void DeliverMessages(Stream& stream, const std::function<void(std::string_view)>& on_message) {
  while (stream.incoming.size() >= kPrefixSize) {
    uint32_t length = 0;
    std::memcpy(&length, &stream.incoming[1], sizeof(length));
    length = ntohl(length);
    if (stream.incoming.size() - kPrefixSize < length) return;
    on_message(std::string_view(stream.incoming).substr(kPrefixSize, length));
    stream.incoming.erase(0, kPrefixSize + length);
  }
}

std::unexpected<Error> Lost() {
  return Fail(Code::kUnavailable, "the daemon closed the connection");
}

// The numbers are gRPC's status codes.
Result<> StatusOf(const Stream& stream) {
  switch (stream.status.value_or(14)) {
    case 0:
      return {};
    case 1:   // CANCELLED
    case 14:  // UNAVAILABLE
      return Lost();
    case 8:  // RESOURCE_EXHAUSTED
      return Fail(Code::kInvalid, "the request is past a limit: " + stream.status_message);
    case 12:  // UNIMPLEMENTED
      // gRPC also says this of a request that it cannot parse. Client tells the two apart.
      return Fail(Code::kOutdated,
                  "the daemon cannot read the request. Paths and variables must be UTF-8");
    default:
      return Fail(Code::kSystem, "the daemon failed: " + stream.status_message);
  }
}

}  // namespace

Result<> Call(int socket, std::string_view method, std::string_view request,
              const Patience& patience, const std::function<void(std::string_view)>& on_message) {
  Stream stream;
  const uint32_t length = htonl(request.size());
  stream.outgoing.append(1, '\0').append(reinterpret_cast<const char*>(&length), sizeof(length));
  stream.outgoing.append(request);
  const Session session = NewSession(stream);
  Submit(session.get(), method);

  // A caller without an `interrupted` check wakes only once a second. Thousands of launchers that
  // woke ten times a second would take the cores from the compiles that they wait for.
  const std::chrono::milliseconds tick(patience.interrupted ? 100 : 1000);
  std::string unsent;
  // Counted in polls, so that the time for which a job is suspended is left out.
  std::chrono::milliseconds silence{0};
  while (!stream.closed) {
    if (patience.has_enough && patience.has_enough()) return {};
    if (patience.deadline && std::chrono::steady_clock::now() > *patience.deadline)
      return Fail(Code::kSystem, "the daemon gave no answer in time");
    const uint8_t* frames = nullptr;
    for (ssize_t size = 0; (size = nghttp2_session_mem_send(session.get(), &frames)) > 0;) {
      unsent.append(Text(frames, size));
    }
    if (!unsent.empty()) {
      // After a failure there may still be an answer to read.
      const ssize_t count = send(socket, unsent.data(), unsent.size(), MSG_NOSIGNAL);
      if (count >= 0 || errno != EAGAIN) unsent.erase(0, count < 0 ? unsent.size() : count);
    }

    pollfd ready{.fd = socket, .events = POLLIN, .revents = 0};
    if (!unsent.empty()) ready.events |= POLLOUT;
    const int count = poll(&ready, 1, tick.count());
    if (count <= 0) {
      if (patience.interrupted && patience.interrupted()) {
        return Fail(Code::kInterrupted, "interrupted");
      }
      if (count == 0) silence += tick;
      if (patience.silence.count() > 0 && silence >= patience.silence) {
        return Fail(Code::kSilent, "the daemon did not answer for " +
                                       std::to_string(patience.silence.count()) + " s");
      }
      continue;
    }

    std::array<uint8_t, 16384> buffer;
    const ssize_t size = recv(socket, buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EAGAIN) continue;
    if (size <= 0 || nghttp2_session_mem_recv(session.get(), buffer.data(), size) < 0)
      return Lost();
    silence = {};
    DeliverMessages(stream, on_message);
  }
  return StatusOf(stream);
}

}  // namespace opkiln
