#ifndef OPKILN_DAEMON_TRACER_STOPPED_CALL_H_
#define OPKILN_DAEMON_TRACER_STOPPED_CALL_H_

#include <sys/ptrace.h>
#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/tracer/call_filter.h"
#include "daemon/tracer/recorder.h"

namespace opkiln {

// A process that is stopped at the entry of a system call.
class StoppedCall {
 public:
  explicit StoppedCall(pid_t pid);

  // Records the call, and gives it the stand-ins that the recorder has for its paths.
  void Record(const Syscall& call, Recorder& recorder);

  // Whether Record() changed an argument. Restore() must then be called when the call returns,
  // because a program may count on the kernel to keep its registers.
  bool is_redirected() const { return !replaced_.empty(); }
  void Restore();

 private:
#if defined(__powerpc64__)
  using Registers = pt_regs;
#else
  using Registers = user_regs_struct;
#endif

  auto& Argument(int number);
  void TransferRegisters(bool to_process);
  void RecordMove(const Syscall& call, Recorder& recorder);
  void RecordPath(const CallShape& shape, uint64_t flags, Change change, Recorder& recorder);
  // Returns the absolute path, or nullopt if the call names no file or the path cannot be found.
  std::optional<std::string> PathOf(const CallShape& shape, Recorder& recorder);
  bool ReplacePath(int argument, const std::string& path);
  bool ReadMemory(uint64_t address, void* into, size_t size) const;
  std::optional<std::string> ReadText(uint64_t address) const;

  pid_t pid_;
  Registers registers_{};
  std::vector<std::pair<int, uint64_t>> replaced_;  // Each argument's number and its own value.
  uint64_t stack_used_ = 0;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TRACER_STOPPED_CALL_H_
