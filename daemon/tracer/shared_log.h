// The memory in which compilers log their own file calls, so that the tracer need not stop them.
//
// A stop costs 20 to 50 microseconds, and gcc makes 4,500 such calls for a small C file: it calls
// realpath() and open() on each place where a header could be. The library that self_logging.cc
// builds makes those calls with a mark that the seccomp filter lets pass, and logs them here. Every
// call without the mark still stops, so nothing is missed where the library is not loaded or
// declines a call. Header-only and free of allocation.

#ifndef OPKILN_DAEMON_TRACER_SHARED_LOG_H_
#define OPKILN_DAEMON_TRACER_SHARED_LOG_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "daemon/tracer/file_calls.h"

namespace opkiln {

// The mark is this number as the folder of a call such as openat(). The kernel ignores the folder
// of an absolute path, and no process has a descriptor that high. A mark in an unused argument
// would stay in its register, and hide a later call.
inline constexpr int kLoggedCallMark = 0x7ffffabc;

// Holds the path of the file that compilers map.
inline constexpr const char* kSharedLogVariable = "OPKILN_TRACE_LOG";

// Any number of processes add to the log, and the tracer alone reads it. Memory that is all zero is
// an empty log.
class SharedLog {
 public:
  // Whether calls may be logged. Once a command has written a file, the order of its calls matters
  // and its reads may have to be redirected, so the tracer closes the log.
  bool is_open() const { return !is_closed_; }
  void Close() { is_closed_ = true; }

  // Returns false if the log is full.
  bool Add(Touch touch, std::string_view path, const FileIdentity& identity, bool by_compiler) {
    const size_t size = SizeOf(path.size());
    uint64_t at = reserved_;
    do {
      if (at + size > sizeof(bytes_)) return false;
    } while (!reserved_.compare_exchange_weak(at, at + size));
    LoggedCall& call = CallAt(at);
    call.identity = identity;
    call.touch = touch;
    call.by_compiler = by_compiler ? 1 : 0;
    std::memcpy(&bytes_[at + sizeof(call)], path.data(), path.size());
    std::atomic_ref(call.path_size).store(path.size());
    return true;
  }

  // Calls `visit(call, path)` for the records from `at` on, and advances `at`. Returns false if it
  // ended at a record that is still being written.
  bool Read(uint64_t& at, const auto& visit) {
    while (at < reserved_ && at + sizeof(LoggedCall) <= sizeof(bytes_)) {
      LoggedCall& call = CallAt(at);
      const size_t size = std::atomic_ref(call.path_size).load();
      if (size == 0 || at + SizeOf(size) > sizeof(bytes_)) return false;
      visit(call, std::string_view(&bytes_[at + sizeof(call)], size));
      at += SizeOf(size);
    }
    return true;
  }

 private:
  static size_t SizeOf(size_t path) { return (sizeof(LoggedCall) + path + 7) / 8 * 8; }
  LoggedCall& CallAt(uint64_t at) { return *reinterpret_cast<LoggedCall*>(&bytes_[at]); }

  std::atomic<bool> is_closed_;
  std::atomic<uint64_t> reserved_;
  // Only the pages that are written take memory.
  alignas(LoggedCall) std::array<char, size_t{32} << 20> bytes_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TRACER_SHARED_LOG_H_
