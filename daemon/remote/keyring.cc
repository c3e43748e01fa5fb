#include "daemon/remote/keyring.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "daemon/base/digest.h"
#include "daemon/base/mutex.h"

namespace opkiln {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr size_t kMaxFileBytes = 1 << 20;
// Keeps a signature that the key made for another purpose from counting here.
constexpr std::string_view kPurpose = "opkiln offer\n";

using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;
using Memory = std::unique_ptr<BIO, decltype(&BIO_free)>;

const unsigned char* Bytes(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* Bytes(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string RawPublicKey(EVP_PKEY* key) {
  std::string raw(kKeyBytes, '\0');
  size_t size = raw.size();
  EVP_PKEY_get_raw_public_key(key, Bytes(raw), &size);
  return raw;
}

// Creates a key at `path`. Returns false if another process created one first.
Result<bool> Create(const std::string& path) {
  const std::shared_ptr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                      EVP_PKEY_free);
  const Memory pem(BIO_new(BIO_s_mem()), BIO_free);
  if (!key ||
      PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return Fail(Code::kSystem, "OpenSSL cannot make an Ed25519 key");
  }
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(pem.get(), &text));
  TRY(MakeFolders(std::string(DirName(path))));
  const std::string staged = path + "." + RandomHex();
  TRY(ReplaceFile(staged, {text, size}, 0600));
  // Unlike rename, link fails where another node came first, also on NFS.
  const Result<bool> linked = link(staged.c_str(), path.c_str()) == 0 ? Result<bool>(true)
                              : errno == EEXIST ? Result<bool>(false)
                                                : FailErrno("cannot create " + path);
  unlink(staged.c_str());
  return linked;
}

// Remembers the last key, since OpenSSL takes longer to parse one than a fetch takes on a LAN.
std::shared_ptr<EVP_PKEY> ParsePrivateKey(const std::string& text) {
  struct Parsed {
    Mutex mutex;
    std::string text ABSL_GUARDED_BY(mutex);
    std::shared_ptr<EVP_PKEY> key ABSL_GUARDED_BY(mutex);
  };
  static auto* const kLast = new Parsed;
  const Lock lock(kLast->mutex);
  if (text == kLast->text) return kLast->key;
  const Memory pem(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  kLast->key.reset(PEM_read_bio_PrivateKey(pem.get(), nullptr, no_passphrase, nullptr),
                   EVP_PKEY_free);
  kLast->text = text;
  return kLast->key;
}

Result<Strings> ParseTrusted(std::string_view list) {
  Strings keys;
  for (std::string_view entry : Split(list, ",\n")) {
    entry = Trim(entry);
    const bool is_file = entry.starts_with('/');
    std::string text =
        is_file ? TRY(ReadFile(std::string(entry), kMaxFileBytes)) : std::string(entry);
    text = Replaced(text, "\xEF\xBB\xBF", "");
    for (const std::string_view line : Split(text, "\r\n")) {
      for (const std::string_view word : Split(line.substr(0, line.find('#')), " \t")) {
        std::string key = Lower(word);
        if (!IsHex(key, 2 * kKeyBytes)) {
          return Fail(Code::kInvalid, (is_file ? std::string(entry) : "the list of trusted keys") +
                                          " holds something other than a public key; each is the "
                                          "64 characters that `opkiln key` prints");
        }
        keys.push_back(std::move(key));
      }
    }
  }
  return keys;
}

}  // namespace

Result<Keyring> Keyring::Load(const std::string& path, std::string_view trusted, bool to_sign) {
  Keyring keys;
  keys.trusted_ = TRY(ParseTrusted(trusted));
  if (!to_sign && access(path.c_str(), F_OK) != 0) return keys;
  if (path.empty())
    return Fail(Code::kInvalid,
                "there is no place for a signing key; set HOME or OPKILN_SIGNING_KEY");
  if (access(path.c_str(), F_OK) != 0) {
    const Result<bool> created = Create(path);
    if (!created)
      return Fail(Code::kInvalid, created.error().message +
                                      "; set OPKILN_SIGNING_KEY to a path that your nodes share");
    keys.is_new_ = *created;
  }
  if (struct stat info{};
      stat(path.c_str(), &info) == 0 && (info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return Fail(Code::kInvalid, "other users can read or replace " + path +
                                    ", and so sign code for your jobs; run chmod 600 on it");
  }
  keys.key_ = ParsePrivateKey(TRY(ReadFile(path, kMaxFileBytes)));
  if (!keys.key_ || EVP_PKEY_id(keys.key_.get()) != EVP_PKEY_ED25519) {
    return Fail(Code::kInvalid, path +
                                    " is not an Ed25519 key in PEM form without a passphrase; move "
                                    "it away, and opkiln makes one");
  }
  keys.public_key_ = Hex(RawPublicKey(keys.key_.get()));
  keys.trusted_.push_back(keys.public_key_);
  return keys;
}

Strings Keyring::FilesIn(std::string_view trusted) {
  Strings files;
  for (const std::string_view entry : Split(trusted, ",\n")) {
    if (Trim(entry).starts_with('/')) files.emplace_back(Trim(entry));
  }
  return files;
}

std::string Keyring::Sign(const records::RemoteEntry& entry) const {
  records::SignedEntry envelope;
  envelope.set_entry(entry.SerializeAsString());
  envelope.set_public_key(RawPublicKey(key_.get()));
  const std::string message = std::string(kPurpose) + envelope.entry();
  size_t size = 2 * kKeyBytes;
  envelope.mutable_signature()->resize(size);
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get());
  EVP_DigestSign(context.get(), Bytes(*envelope.mutable_signature()), &size, Bytes(message),
                 message.size());
  return envelope.SerializeAsString();
}

Result<records::RemoteEntry> Keyring::Open(std::string_view signed_entry) const {
  const auto damaged = [] { return Fail(Code::kDamaged, "an entry is damaged or was altered"); };
  records::SignedEntry envelope;
  if (!envelope.ParseFromArray(signed_entry.data(), static_cast<int>(signed_entry.size())))
    return damaged();
  const std::string& raw = envelope.public_key();
  const std::shared_ptr<EVP_PKEY> signer(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, Bytes(raw), raw.size()),
      EVP_PKEY_free);
  const std::string message = std::string(kPurpose) + envelope.entry();
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!signer ||
      EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, signer.get()) != 1 ||
      EVP_DigestVerify(context.get(), Bytes(envelope.signature()), envelope.signature().size(),
                       Bytes(message), message.size()) != 1) {
    return damaged();
  }
  if (!Trusts(Hex(raw)))
    return Fail(Code::kUntrusted,
                "an entry is signed by " + Hex(raw) + ", which is not a trusted key");
  records::RemoteEntry entry;
  if (!entry.ParseFromString(envelope.entry())) return damaged();
  entry.mutable_run()->set_foreign(true);
  entry.mutable_run()->set_signer(Hex(raw));
  entry.mutable_run()->set_imported(false);
  return entry;
}

}  // namespace opkiln
