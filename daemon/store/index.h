#ifndef OPKILN_DAEMON_STORE_INDEX_H_
#define OPKILN_DAEMON_STORE_INDEX_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "daemon/base/digest.h"
#include "daemon/base/file_identity.h"
#include "daemon/base/mutex.h"
#include "records.pb.h"

namespace rocksdb {
class DB;
class Status;
}  // namespace rocksdb

namespace opkiln {

// The RocksDB database that maps keys to records, and paths to digests.
//
// Everything in it can be made again, so it never fails a read: a damaged
// database is replaced by an empty one, and one that cannot be opened holds
// nothing. One that a newer RocksDB wrote is left whole. A stand-in beside it serves
// meanwhile, and is merged into it by the first daemon that can read both. Thread-safe.
class Index {
 public:
  explicit Index(std::string folder);
  ~Index();

  template <typename Record>
  std::optional<Record> Get(std::string_view key) {
    const std::optional<std::string> bytes = Read(Key<Record>(key));
    Record record;
    if (!bytes || !record.ParseFromString(*bytes)) return std::nullopt;
    return record;
  }

  template <typename Record>
  Result<> Put(std::string_view key, const Record& record) {
    return Write(Key<Record>(key), record.SerializeAsString());
  }

  // Erases the records for which `doomed` is true, and returns their number.
  template <typename Record>
  size_t EraseIf(const std::function<bool(std::string_view key, const Record&)>& doomed) {
    return Sweep(Key<Record>(""), [&](std::string_view key, std::string_view bytes) {
      Record record;
      return !record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
             doomed(key, record);
    });
  }
  template <typename Record>
  void ForEach(const std::function<void(std::string_view key, const Record&)>& visit) {
    EraseIf<Record>([&](std::string_view key, const Record& record) {
      visit(key, record);
      return false;
    });
  }
  size_t EraseDigestsIf(const std::function<bool(std::string_view path)>& doomed);

  // Returns a file's stored digest, if it was stored for the same identity.
  std::optional<Digest> FindDigest(std::string_view path, const FileIdentity& identity);
  void RememberDigest(std::string_view path, const FileIdentity& identity, std::string_view digest);
  void ForgetDigest(std::string_view path);

  // Gives the space of erased records back.
  void Compact();
  uint64_t DiskBytes() const;
  // How many records have been put, not counting digests.
  uint64_t writes() const { return writes_; }

 private:
  template <typename Record>
  static std::string Key(std::string_view key) {
    return Table(static_cast<const Record*>(nullptr)) + std::string(key);
  }
  static char Table(const records::ActionRecord*) { return 'a'; }
  static char Table(const records::EncodedActionRecord*) { return 'a'; }
  static char Table(const records::Cost*) { return 'c'; }
  static char Table(const FileIdentity*) { return 'd'; }
  static char Table(const records::PchRequest*) { return 'h'; }
  static char Table(const records::Manifest*) { return 'm'; }
  static char Table(const records::RequestRecord*) { return 'o'; }
  static char Table(const records::ToolNames*) { return 't'; }

  std::optional<std::string> Read(const std::string& key);
  Result<> Write(const std::string& key, std::string_view value);
  // Without a value, it erases the key.
  rocksdb::Status Change(rocksdb::DB& db, std::string_view key,
                         std::optional<std::string_view> value);
  size_t Sweep(const std::string& table,
               const std::function<bool(std::string_view, std::string_view)>& doomed);
  // Runs `operation`, and replaces the database if that shows damage.
  rocksdb::Status With(const std::function<rocksdb::Status(rocksdb::DB&)>& operation);
  // Opens the database again. If `damage` is an error, the existing database is not tried first.
  rocksdb::Status Reopen(const rocksdb::Status& damage);
  void MergeStandIn() ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const std::string stand_in_;
  std::atomic<uint64_t> writes_ = 0;
  mutable SharedMutex mutex_;  // Held exclusively only to replace the database.
  std::string folder_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<rocksdb::DB> db_ ABSL_GUARDED_BY(mutex_);
  Mutex write_mutex_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_STORE_INDEX_H_
