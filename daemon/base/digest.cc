#include "daemon/base/digest.h"

#include <openssl/evp.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cerrno>

#include "common/base/text.h"

namespace opkiln {
namespace {

// Gives `take` the rest of the file, piece by piece. Returns false after a read error.
bool ReadPieces(int fd, const auto& take) {
  std::array<char, 131072> buffer;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count <= 0) return count == 0;
    take(std::string_view(buffer.data(), static_cast<size_t>(count)));
  }
}

}  // namespace

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Fetching the algorithm takes longer than hashing a request.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  if (EVP_DigestInit_ex(context_.get(), kSha256, nullptr) != 1) std::abort();
}

Hasher& Hasher::Add(std::string_view data) {
  EVP_DigestUpdate(context_.get(), data.data(), data.size());
  return *this;
}

Hasher& Hasher::Field(std::string_view tag, std::string_view value) {
  Add(std::to_string(tag.size()) + "," + std::to_string(value.size()) + ":");
  return Add(tag).Add(value);
}

Digest Hasher::Finish() {
  Digest digest;
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<uint8_t*>(digest.bytes_.data()), nullptr);
  return digest;
}

Digest Digest::Of(std::string_view data) { return Hasher().Add(data).Finish(); }

std::optional<Digest> Digest::OfFile(int fd) {
  Hasher hasher;
  if (!ReadPieces(fd, [&](std::string_view piece) { hasher.Add(piece); })) return std::nullopt;
  return hasher.Finish();
}

std::optional<Digest> Digest::ChecksumOfFile(int fd, Hasher* also) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  const auto add = [&](std::string_view piece) {
    XXH3_128bits_update(&state, piece.data(), piece.size());
    if (also != nullptr) also->Add(piece);
  };
  if (!ReadPieces(fd, add)) return std::nullopt;
  XXH128_canonical_t sum;
  XXH128_canonicalFromHash(&sum, XXH3_128bits_digest(&state));
  return Hasher()
      .Field("xxh3-128", {reinterpret_cast<const char*>(sum.digest), sizeof(sum.digest)})
      .Finish();
}

std::optional<Digest> Digest::FromBytes(std::string_view bytes) {
  Digest digest;
  if (bytes.size() != digest.bytes_.size()) return std::nullopt;
  bytes.copy(digest.bytes_.data(), bytes.size());
  return digest;
}

std::string ShortHex(std::string_view digest_bytes) { return Hex(digest_bytes.substr(0, 16)); }

}  // namespace opkiln
