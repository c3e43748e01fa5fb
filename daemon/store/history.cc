#include "daemon/store/history.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <spdlog/spdlog.h>
#include <sqlite3.h>

#include "client/support/files.h"

namespace opkiln {
namespace {

constexpr auto kBatchDelay = std::chrono::milliseconds(500);

// `ops` holds each op's totals and latest request, so that listing them does
// not grow with the number of requests.
constexpr const char* kSchema = R"(
  PRAGMA synchronous = NORMAL;
  PRAGMA journal_mode = WAL;
  PRAGMA cache_size = -512;
  CREATE TABLE IF NOT EXISTS requests (
    time REAL NOT NULL, op TEXT NOT NULL, outcome INTEGER NOT NULL, key TEXT NOT NULL,
    path TEXT NOT NULL, job TEXT NOT NULL, seconds REAL NOT NULL);
  CREATE INDEX IF NOT EXISTS requests_by_time ON requests (time);
  CREATE TABLE IF NOT EXISTS ops (
    op TEXT PRIMARY KEY, time REAL NOT NULL, outcome INTEGER NOT NULL, key TEXT NOT NULL,
    path TEXT NOT NULL, requests INTEGER NOT NULL, builds INTEGER NOT NULL);
  CREATE TRIGGER IF NOT EXISTS count_request AFTER INSERT ON requests BEGIN
    INSERT INTO ops VALUES (new.op, new.time, new.outcome, new.key, new.path, 1, new.outcome = 2)
    ON CONFLICT (op) DO UPDATE SET
      time = new.time, outcome = new.outcome, key = new.key, path = new.path,
      requests = requests + 1, builds = builds + (new.outcome = 2);
  END;
)";
static_assert(v1::OUTCOME_BUILT == 2);

constexpr const char* kPrune = R"(
  DELETE FROM requests WHERE time < CAST(strftime('%s', 'now', '-90 days') AS REAL);
  DELETE FROM requests WHERE rowid <= (SELECT max(rowid) FROM requests) - 500000;
  DELETE FROM ops WHERE time < CAST(strftime('%s', 'now', '-90 days') AS REAL);
)";

}  // namespace

History::History(std::string path)
    : path_(std::move(path)), writer_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          std::unique_lock lock(queue_mutex_);
          queued_.wait(lock, stop, [&] { return !queue_.empty(); });
          queued_.wait_for(lock, stop, kBatchDelay, [] { return false; });
          lock.unlock();
          WriteQueued();
        }
      }) {}

History::~History() {
  writer_.request_stop();
  writer_.join();
  WriteQueued();
}

void History::Add(Event event) {
  const std::scoped_lock lock(queue_mutex_);
  queue_.push_back(std::move(event));
  if (queue_.size() == 1) queued_.notify_one();
}

void History::WithDatabase(const std::function<void(SQLite::Database&)>& work) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      if (!database_) {
        database_ = std::make_unique<SQLite::Database>(
            path_, SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE, /*busy timeout in ms=*/1000);
        database_->exec(kSchema);
      }
      return work(*database_);
    } catch (const SQLite::Exception& error) {
      spdlog::warn("history {}: {}", path_, error.what());
      database_.reset();
      if (error.getErrorCode() != SQLITE_CORRUPT && error.getErrorCode() != SQLITE_NOTADB) return;
      for (const char* suffix : {"", "-wal", "-shm"}) RemoveTree(path_ + suffix);
    }
  }
}

void History::WriteQueued() {
  const std::scoped_lock database_lock(database_mutex_);
  std::vector<Event> events;
  {
    const std::scoped_lock lock(queue_mutex_);
    events.swap(queue_);
  }
  if (events.empty()) return;
  WithDatabase([&](SQLite::Database& database) {
    SQLite::Transaction transaction(database);
    SQLite::Statement insert(database, "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)");
    for (const Event& event : events) {
      insert.bind(1, event.time);
      insert.bindNoCopy(2, event.op);
      insert.bind(3, event.outcome);
      insert.bindNoCopy(4, event.key);
      insert.bindNoCopy(5, event.path);
      insert.bindNoCopy(6, event.job);
      insert.bind(7, event.seconds);
      insert.exec();
      insert.reset();
    }
    if (const auto now = std::chrono::steady_clock::now(); now >= next_pruning_) {
      database.exec(kPrune);
      next_pruning_ = now + std::chrono::minutes(10);
    }
    transaction.commit();
  });
}

v1::OpList History::ListOps() {
  WriteQueued();
  v1::OpList list;
  const std::scoped_lock lock(database_mutex_);
  WithDatabase([&](SQLite::Database& database) {
    list.Clear();
    SQLite::Statement query(
        database,
        "SELECT op, outcome, path, key, time, requests, builds FROM ops ORDER BY time DESC");
    while (query.executeStep()) {
      v1::OpSummary& op = *list.add_ops();
      op.set_name(query.getColumn(0).getString());
      op.set_outcome(static_cast<v1::Outcome>(query.getColumn(1).getInt()));
      op.set_path(query.getColumn(2).getString());
      op.set_key(query.getColumn(3).getString());
      op.set_time(query.getColumn(4).getDouble());
      op.set_requests(query.getColumn(5).getUInt());
      op.set_builds(query.getColumn(6).getUInt());
    }
  });
  return list;
}

}  // namespace opkiln
