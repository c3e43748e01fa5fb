#include "daemon/history/history.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <spdlog/spdlog.h>
#include <sqlite3.h>
#include <unistd.h>

#include "common/base/entry_names.h"
#include "common/base/files.h"
#include "daemon/base/secrets.h"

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
  CREATE INDEX IF NOT EXISTS requests_by_job ON requests (job) WHERE job != '';
  CREATE INDEX IF NOT EXISTS requests_by_op ON requests (op, time, outcome);
  CREATE TABLE IF NOT EXISTS builds (
    time REAL NOT NULL, op TEXT NOT NULL, job TEXT NOT NULL, report BLOB NOT NULL);
  CREATE INDEX IF NOT EXISTS builds_by_op ON builds (op, time, job);
  CREATE INDEX IF NOT EXISTS builds_by_time ON builds (time);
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

constexpr size_t kMaxKeptForLater = 10'000;
constexpr int kMaxRows = 500'000;
// How far back the nearest earlier build is looked for.
constexpr int kBuildsCompared = 16;
// Keeps a report within what gRPC clients take by default.
constexpr size_t kMaxReportBytes = 3 << 20;

enum class Names : uint8_t { kExact, kAsUsersWrite };

// Returns the condition for the name ?1. It is that of IsNamedBy(), except that a name without a
// dot also finds a linked program, if no op has that name.
std::string Named(const std::string& wanted, Names names) {
  // In a group's name, '0' is the character after the final slash.
  if (IsGroup(wanted)) return "op >= ?1 AND op < rtrim(?1, '/') || '0'";
  if (names == Names::kExact) return "op = ?1";
  return std::string("op IN (SELECT ?1 UNION SELECT op FROM ops WHERE ") +
         (MayBeFileName(wanted) ? "" : "NOT EXISTS (SELECT 1 FROM ops WHERE op = ?1) AND ") +
         "substr(op, -length(?1) - 1) = '/' || ?1)";
}

// ?1 to ?4 are the op, the job and the two times.
std::string Matching(const v1::HistoryQuery& query, Names names = Names::kAsUsersWrite) {
  return (query.op().empty() ? "" : Named(query.op(), names) + " AND ") +
         (query.job().empty() ? "" : "job = ?2 AND job != '' AND ") + "time >= ?3 AND time <= ?4";
}

void Bind(const v1::HistoryQuery& query, SQLite::Statement& statement) {
  statement.bind(1, query.op());
  statement.bind(2, query.job());
  statement.bind(3, query.since());
  statement.bind(4, query.until() > 0 ? query.until() : 1e18);
}

std::vector<v1::BuildReport> LatestBuilds(const v1::HistoryQuery& query, Names names, int count,
                                          SQLite::Database& database) {
  SQLite::Statement select(database, "SELECT report FROM builds WHERE " + Matching(query, names) +
                                         " ORDER BY time DESC LIMIT " + std::to_string(count));
  Bind(query, select);
  std::vector<v1::BuildReport> reports;
  while (select.executeStep()) {
    if (!reports.emplace_back().ParseFromString(select.getColumn(0).getString()))
      reports.pop_back();
  }
  return reports;
}

// The requests are counted in an index, and only the latest of each op is read.
std::string ListQuery(const v1::HistoryQuery& query) {
  if (query.job().empty() && query.since() == 0 && query.until() == 0) {
    return "SELECT op, outcome, path, key, time, requests, builds FROM ops WHERE " +
           Matching(query) + " ORDER BY time DESC";
  }
  return "SELECT r.op, r.outcome, r.path, r.key, r.time, found.requests, found.builds FROM ("
         "SELECT rowid AS id, max(time), count(*) AS requests, sum(outcome = 2) AS builds FROM "
         "requests INDEXED BY " +
         std::string(query.job().empty() ? "requests_by_op" : "requests_by_job") + " WHERE " +
         Matching(query) +
         " GROUP BY op) AS found JOIN requests AS r ON r.rowid = found.id ORDER BY r.time DESC";
}

void Prune(std::chrono::seconds max_age, SQLite::Database& database) {
  for (const std::string table : {"requests", "builds", "ops"}) {
    if (max_age.count() > 0)
      database.exec("DELETE FROM " + table + " WHERE time < " +
                    std::to_string(time(nullptr) - max_age.count()));
    if (table != "ops")
      database.exec("DELETE FROM " + table + " WHERE rowid <= (SELECT max(rowid) FROM " + table +
                    ") - " + std::to_string(kMaxRows));
  }
}

// user_version is the last row of `builds` that is known to hold no secret. opkiln 0.2.0
// stored them in clear, and it may have run here again since.
void MarkConcealed(SQLite::Database& database) {
  const int64_t last = database.execAndGet("SELECT max(rowid) FROM builds").getInt64();
  database.exec("PRAGMA user_version = " + std::to_string(last));
}

void ConcealEarlierBuilds(SQLite::Database& database) {
  const int64_t known = database.execAndGet("PRAGMA user_version").getInt64();
  const int64_t last = database.execAndGet("SELECT max(rowid) FROM builds").getInt64();
  if (known == last) return;
  bool changed = false;
  {
    SQLite::Transaction transaction(database, SQLite::TransactionBehavior::IMMEDIATE);
    SQLite::Statement select(database, "SELECT rowid, report FROM builds WHERE rowid > ?");
    SQLite::Statement update(database, "UPDATE builds SET report = ? WHERE rowid = ?");
    // Row numbers begin again after the table has been empty.
    select.bind(1, known < last ? known : 0);
    while (select.executeStep()) {
      const std::string stored = select.getColumn(1).getString();
      v1::BuildReport report;
      if (!report.ParseFromString(stored)) continue;
      Conceal(report);
      const std::string concealed = report.SerializeAsString();
      if (concealed == stored) continue;
      update.bind(1, concealed.data(), static_cast<int>(concealed.size()));
      update.bind(2, select.getColumn(0).getInt64());
      update.exec();
      update.reset();
      changed = true;
    }
    transaction.commit();
  }
  // Free pages and the write-ahead log still hold the old text, also of pruned rows.
  if (changed || known == 0) database.exec("VACUUM");
  MarkConcealed(database);
  database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
}

}  // namespace

History::History(std::string path, std::chrono::seconds max_age, Index& index, TaskRunner& tasks)
    : path_(std::move(path)), max_age_(max_age), index_(index), tasks_(tasks) {
  // Opening the database hides secrets that an earlier release stored, so it is opened at once.
  if (access(path_.c_str(), F_OK) == 0) tasks_.Post([this] { Read([](SQLite::Database&) {}); });
}

History::~History() { WriteQueued(); }

void History::Add(Event event) {
  const Lock lock(queue_mutex_);
  queue_.push_back(std::move(event));
  ScheduleWrite();
}

void History::Add(Build build) {
  const Lock lock(queue_mutex_);
  builds_.push_back(std::move(build));
  ScheduleWrite();
}

void History::ScheduleWrite() {
  if (std::exchange(write_is_scheduled_, true)) return;
  const auto write = [this] {
    WriteQueued();
    const Lock lock(queue_mutex_);
    write_is_scheduled_ = false;
    if (!queue_.empty() || !builds_.empty()) ScheduleWrite();
  };
  tasks_.After(kBatchDelay, [this, write] { tasks_.Start(write); });
}

void History::Write(Build& build, SQLite::Database& database) {
  v1::BuildReport& report = build.report;
  v1::HistoryQuery same_op;
  same_op.set_op(report.op());
  // Secrets are hidden before the comparison, since the earlier builds are stored with theirs
  // hidden.
  Conceal(report);
  if (report.outcome() != v1::OUTCOME_PLAIN)
    Explain(report, build.evidence, LatestBuilds(same_op, Names::kExact, kBuildsCompared, database),
            index_);
  Conceal(report);
  if (report.outcome() == v1::OUTCOME_BUILT) ++reasons_[report.reason()];
  size_t bytes = 0;
  const auto past_limit = std::ranges::find_if(report.commands(), [&](const auto& command) {
    return (bytes += command.ByteSizeLong()) > kMaxReportBytes;
  });
  report.mutable_commands()->erase(past_limit, report.commands().end());
  SQLite::Statement insert(database, "INSERT INTO builds VALUES (?, ?, ?, ?)");
  const std::string encoded = report.SerializeAsString();
  insert.bind(1, report.time());
  insert.bind(2, report.op());
  insert.bind(3, report.job());
  insert.bind(4, encoded.data(), static_cast<int>(encoded.size()));
  insert.exec();
  MarkConcealed(database);
}

void History::Read(const std::function<void(SQLite::Database&)>& work) {
  WriteQueued();
  const Lock lock(database_mutex_);
  WithDatabase(work);
}

bool History::WithDatabase(const std::function<void(SQLite::Database&)>& work) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      if (!database_) {
        database_ = std::make_unique<SQLite::Database>(
            path_, SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE, /*busy timeout in ms=*/1000);
        database_->exec(kSchema);
        ConcealEarlierBuilds(*database_);
      }
      work(*database_);
      return true;
    } catch (const SQLite::Exception& error) {
      spdlog::warn("history {}: {}", path_, error.what());
      database_.reset();
      if (error.getErrorCode() != SQLITE_CORRUPT && error.getErrorCode() != SQLITE_NOTADB)
        return error.getErrorCode() != SQLITE_BUSY;
      for (const char* suffix : {"", "-wal", "-shm"}) RemoveTree(path_ + suffix);
    }
  }
  return true;
}

void History::WriteQueued() {
  const Lock database_lock(database_mutex_);
  std::vector<Event> events;
  std::vector<Build> builds;
  {
    const Lock lock(queue_mutex_);
    events.swap(queue_);
    builds.swap(builds_);
  }
  if (events.empty() && builds.empty()) return;
  const bool settled = WithDatabase([&](SQLite::Database& database) {
    database_mutex_.AssertHeld();
    SQLite::Transaction transaction(database, SQLite::TransactionBehavior::IMMEDIATE);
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
    for (Build& build : builds) Write(build, database);
    if (const Time now = tasks_.clock().Now(); now >= next_pruning_) {
      Prune(max_age_, database);
      next_pruning_ = now + std::chrono::minutes(10);
    }
    transaction.commit();
  });
  const Lock lock(queue_mutex_);
  if (settled || events.size() + builds.size() > kMaxKeptForLater) return;
  queue_.insert(queue_.begin(), events.begin(), events.end());
  builds_.insert(builds_.begin(), builds.begin(), builds.end());
  ScheduleWrite();
}

v1::BuildReport History::LastBuild(const v1::HistoryQuery& query) {
  v1::BuildReport last;
  Read([&](SQLite::Database& database) {
    for (v1::BuildReport& report : LatestBuilds(query, Names::kAsUsersWrite, 1, database))
      last = std::move(report);
  });
  for (v1::CommandReport& command : *last.mutable_commands()) {
    command.clear_fields();
    command.clear_manifest();
    command.clear_source();
  }
  return last;
}

Strings History::KeysOfJob(const std::string& job) {
  Strings keys;
  Read([&](SQLite::Database& database) {
    SQLite::Statement select(
        database, "SELECT DISTINCT key FROM requests WHERE job = ? AND job != '' AND key != ''");
    select.bind(1, job);
    while (select.executeStep()) keys.push_back(select.getColumn(0).getString());
  });
  return keys;
}

std::map<std::string, int> History::Reasons() {
  WriteQueued();
  const Lock lock(database_mutex_);
  std::map<std::string, int> counts = reasons_;
  for (const std::string_view name : kReasonNames) counts.emplace(name, 0);
  return counts;
}

v1::OpList History::ListOps(const v1::HistoryQuery& wanted) {
  v1::OpList list;
  Read([&](SQLite::Database& database) {
    list.Clear();
    SQLite::Statement query(database, ListQuery(wanted));
    Bind(wanted, query);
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
