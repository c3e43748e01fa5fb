#ifndef OPKILN_DAEMON_BASE_DIGEST_H_
#define OPKILN_DAEMON_BASE_DIGEST_H_

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace opkiln {

class Hasher;

// A SHA-256 value.
class Digest {
 public:
  static Digest Of(std::string_view data);
  // Hashes the rest of the file. Returns nullopt after a read error.
  static std::optional<Digest> OfFile(int fd);
  // Like OfFile(), but from XXH3, which is several times faster. It tells apart files that differ
  // by accident, and not those made to collide. `also` is given the same bytes.
  static std::optional<Digest> ChecksumOfFile(int fd, Hasher* also = nullptr);
  static std::optional<Digest> FromBytes(std::string_view bytes);

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

  auto operator<=>(const Digest&) const = default;

 private:
  friend class Hasher;
  std::array<char, 32> bytes_{};
};

// The first 128 bits of a digest, for names that people see.
std::string ShortHex(std::string_view digest_bytes);

class Hasher {
 public:
  Hasher();

  Hasher& Add(std::string_view data);
  // Adds a tagged value, delimited so that no two sequences of fields collide.
  Hasher& Field(std::string_view tag, std::string_view value);
  Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace opkiln

template <>
struct std::hash<opkiln::Digest> {
  size_t operator()(const opkiln::Digest& digest) const noexcept {
    size_t value = 0;
    std::memcpy(&value, digest.bytes().data(), sizeof(value));
    return value;
  }
};

#endif  // OPKILN_DAEMON_BASE_DIGEST_H_
