// hiredis connects, encodes and parses. The bytes go through OpenSSL, since neither
// Debian nor conda-forge builds hiredis with TLS.

#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <boost/url/parse.hpp>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/remote/tier.h"

namespace opkiln {
namespace {

constexpr size_t kMaxReplyBytes = 600 << 20;
constexpr std::string_view kPrefix = "opkiln:1:";
constexpr std::string_view kLease =
    "local holder = redis.call('GET', KEYS[1]) "
    "if holder and holder ~= ARGV[1] then return holder end "
    "redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) return ARGV[1]";
constexpr std::string_view kRelease =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

class Redis final : public Tier {
 public:
  explicit Redis(v1::Sharing sharing) : sharing_(std::move(sharing)) {}

  Result<Strings> ListEntries(const std::string& bucket) override {
    const Reply reply = TRY(Call({"HVALS", Key("offers:", bucket)}));
    Strings entries;
    for (size_t i = 0; i < std::min(reply->elements, kMaxEntries); ++i) {
      if (reply->element[i]->len <= kMaxEntryBytes) entries.push_back(Text(*reply->element[i]));
    }
    return entries;
  }

  Result<> PutEntry(const std::string& bucket, const std::string& name,
                    std::string_view entry) override {
    // Each write renews a bucket's expiry, so a full bucket is deleted to make room.
    if (std::cmp_greater_equal(TRY(Call({"HLEN", Key("offers:", bucket)}))->integer, kMaxEntries))
      TRY(Call({"DEL", Key("offers:", bucket)}));
    TRY(Call({"HSET", Key("offers:", bucket), name, entry}));
    if (sharing_.max_age_seconds() > 0)
      TRY(Call({"EXPIRE", Key("offers:", bucket), std::to_string(sharing_.max_age_seconds())}));
    return {};
  }

  Result<std::optional<std::string>> Get(const std::string& name, size_t limit) override {
    const Reply reply = TRY(Call({"GET", Key("blob:", name)}));
    return reply->type == REDIS_REPLY_STRING && reply->len <= limit ? std::optional(Text(*reply))
                                                                    : std::nullopt;
  }

  Result<> Put(const std::string& name, std::string_view blob) override {
    const std::string key = Key("blob:", name);
    TRY(sharing_.max_age_seconds() == 0
            ? Call({"SET", key, blob})
            : Call({"SET", key, blob, "EX", std::to_string(sharing_.max_age_seconds())}));
    return {};
  }

  bool has_leases() const override { return true; }

  Result<std::string> Lease(const std::string& name, const std::string& token,
                            std::chrono::seconds time) override {
    return Text(*TRY(
        Call({"EVAL", kLease, "1", Key("lease:", name), token, std::to_string(time.count())})));
  }

  Result<> Release(const std::string& name, const std::string& token) override {
    TRY(Call({"EVAL", kRelease, "1", Key("lease:", name), token}));
    return {};
  }

 private:
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  static std::string Key(std::string_view kind, const std::string& name) {
    return std::string(kPrefix).append(kind).append(name);
  }
  static std::string Text(const redisReply& reply) {
    return reply.str == nullptr ? "" : std::string(reply.str, reply.len);
  }

  Result<Reply> Call(const std::vector<std::string_view>& words) {
    // The server may have closed an open connection since its last use. Each command here can be
    // repeated safely.
    if (context_) {
      if (Result<Reply> reply = Send(words)) return reply;
    }
    stream_.reset();
    const Result<> connected = Connect();
    Result<Reply> reply = connected ? Send(words) : std::unexpected(connected.error());
    if (reply) return reply;
    stream_.reset();
    context_.reset();
    return reply;
  }

  Result<Reply> Send(const std::vector<std::string_view>& words) {
    std::vector<const char*> texts;
    std::vector<size_t> sizes;
    for (const std::string_view word : words) {
      texts.push_back(
          word.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): with its size.
      sizes.push_back(word.size());
    }
    char* command = nullptr;
    const auto size = redisFormatCommandArgv(&command, static_cast<int>(words.size()), texts.data(),
                                             sizes.data());
    const std::unique_ptr<char, decltype(&redisFreeCommand)> owner(command, redisFreeCommand);
    const auto lost = [] {
      return Fail(Code::kSystem, "the server closed the connection, or stopped answering");
    };
    for (size_t sent = 0, count = 0; std::cmp_less(sent, size); sent += count) {
      if (BIO_write_ex(stream_.get(), command + sent, size - sent, &count) != 1) return lost();
    }
    void* parsed = nullptr;
    std::array<char, 65536> buffer;
    for (size_t received = 0, count = 0; parsed == nullptr; received += count) {
      if (BIO_read_ex(stream_.get(), buffer.data(), buffer.size(), &count) != 1) return lost();
      if (received > kMaxReplyBytes ||
          redisReaderFeed(context_->reader, buffer.data(), count) != REDIS_OK ||
          redisReaderGetReply(context_->reader, &parsed) != REDIS_OK) {
        return Fail(Code::kSystem, "its answer is not one of Redis's");
      }
    }
    Reply reply(static_cast<redisReply*>(parsed), freeReplyObject);
    if (reply->type != REDIS_REPLY_ERROR) return reply;
    // A server may quote the command back.
    return Fail(Code::kSystem, words[0] == "AUTH"
                                   ? "the server refused the password"
                                   : "the server said: " + Text(*reply).substr(0, 200));
  }

  Result<> Connect() {
    const RedisAddress address = TRY(ParseRedisUrl(sharing_.location()));
    // TierConnection times out sooner. This timeout only ends the thread that it abandons.
    const timeval timeout{.tv_sec = (static_cast<time_t>(sharing_.timeout_seconds()) * 5) + 1,
                          .tv_usec = 0};
    context_.reset(redisConnectWithTimeout(address.host.c_str(), address.port, timeout));
    if (!context_ || context_->err != 0)
      return Fail(Code::kSystem, context_ ? context_->errstr : "out of memory");
    fcntl(context_->fd, F_SETFD, FD_CLOEXEC);
    redisSetTimeout(context_.get(), timeout);
    stream_.reset(BIO_new_socket(context_->fd, BIO_NOCLOSE));
    if (address.tls) TRY(StartTls(address.host));
    if (!address.password.empty()) {
      TRY(address.user.empty() ? Send({"AUTH", address.password})
                               : Send({"AUTH", address.user, address.password}));
    }
    if (!address.database.empty()) TRY(Send({"SELECT", address.database}));
    return {};
  }

  Result<> StartTls(const std::string& host) {
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls(SSL_CTX_new(TLS_client_method()),
                                                                SSL_CTX_free);
    SSL_CTX_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
    if (sharing_.ca_file().empty()) {
      // These are the CA bundles of Debian and Red Hat. The default path of a bundled OpenSSL is
      // that of the machine on which it was built.
      for (const char* file :
           {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"})
        SSL_CTX_load_verify_file(tls.get(), file);
    } else if (SSL_CTX_load_verify_file(tls.get(), sharing_.ca_file().c_str()) != 1) {
      return Fail(Code::kInvalid, "cannot read the certificates in " + sharing_.ca_file());
    }
    stream_.reset(BIO_push(BIO_new_ssl(tls.get(), /*client=*/1), stream_.release()));
    SSL* session = nullptr;
    BIO_get_ssl(stream_.get(), &session);
    SSL_set1_host(session, host.c_str());
    SSL_set_tlsext_host_name(session, host.c_str());
    if (BIO_do_handshake(stream_.get()) > 0) return {};
    ERR_clear_error();
    const auto verdict = SSL_get_verify_result(session);
    return Fail(Code::kSystem, verdict == X509_V_OK
                                   ? "the TLS handshake failed; does that port speak TLS?"
                                   : std::string("its certificate is refused: ") +
                                         X509_verify_cert_error_string(verdict) +
                                         "; see shared_ca_file");
  }

  const v1::Sharing sharing_;
  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
  std::unique_ptr<BIO, decltype(&BIO_free_all)> stream_{nullptr, BIO_free_all};
};

}  // namespace

Result<RedisAddress> ParseRedisUrl(std::string_view text) {
  const auto url = boost::urls::parse_uri({text.data(), text.size()});
  const std::string path = url ? url->path() : "";
  const std::string database = path.substr(std::min<size_t>(1, path.size()));
  if (!url || url->host().empty() || url->has_query() || url->has_fragment() ||
      !std::ranges::contains(Split("redis rediss valkey valkeys", " "),
                             std::string(url->scheme())) ||
      (!database.empty() && !ParseInteger<unsigned>(database)) ||
      (url->has_port() && !ParseInteger<uint16_t>(std::string(url->port())))) {
    return Fail(Code::kInvalid,
                "the URL is not of the form redis://USER:PASSWORD@HOST:PORT/DB; write @ : / # ? "
                "and % in a password as %40 %3A %2F %23 %3F and %25");
  }
  // As redis-cli reads it, a lone word ahead of the host is the password.
  return RedisAddress{.host = url->host_address(),
                      .port = url->has_port() ? url->port_number() : 6379,
                      .user = url->has_password() ? url->user() : "",
                      .password = url->has_password() ? url->password() : url->user(),
                      .database = database,
                      .tls = url->scheme() == "rediss" || url->scheme() == "valkeys"};
}

std::unique_ptr<Tier> RedisTier(const v1::Sharing& sharing) {
  return std::make_unique<Redis>(sharing);
}

}  // namespace opkiln
