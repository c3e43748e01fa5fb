#ifndef OPKILN_DAEMON_STORE_HISTORY_H_
#define OPKILN_DAEMON_STORE_HISTORY_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "opkiln.pb.h"

namespace SQLite {
class Database;
}

namespace opkiln {

// The SQLite record of requests, kept for 90 days and up to 500,000.
//
// Add() only queues, and a thread writes in batches, so that history never
// delays a hit. Losing it costs nothing else, so a damaged database is replaced
// and a failed write is logged. Thread-safe.
class History {
 public:
  struct Event {
    double time = 0;  // Seconds since 1970.
    std::string op;
    v1::Outcome outcome = v1::OUTCOME_UNSPECIFIED;
    std::string key;
    std::string path;
    std::string job;
    double seconds = 0;  // How long the caller waited.
  };

  explicit History(std::string path);
  ~History();

  void Add(Event event);

  // Each op with its latest request, newest first.
  v1::OpList ListOps();

 private:
  void WriteQueued();
  void WithDatabase(const std::function<void(SQLite::Database&)>& work);

  const std::string path_;
  std::mutex database_mutex_;
  std::unique_ptr<SQLite::Database> database_;  // Opened on first use.
  std::chrono::steady_clock::time_point next_pruning_;
  std::mutex queue_mutex_;
  std::condition_variable_any queued_;
  std::vector<Event> queue_;
  std::jthread writer_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_STORE_HISTORY_H_
