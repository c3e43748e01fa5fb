#include "daemon/tracer/stopped_call.h"

#include <elf.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

#include <climits>
#include <filesystem>

#include "common/base/files.h"

namespace opkiln {
namespace {

// A function may keep data this far below its stack pointer: 128 bytes on x86-64, 512 on POWER.
constexpr uint64_t kRedZone = 512;

Change ChangeOfOpen(uint64_t flags) {
  if (Classify(Touch::kOpen, flags, "") != Touch::kWrite) return Change::kNone;
  if ((flags & O_EXCL) != 0) return Change::kCreateNew;
  return (flags & O_ACCMODE) == O_RDWR ? Change::kWriteAndRead : Change::kWrite;
}

}  // namespace

auto& StoppedCall::Argument(int number) {
#if defined(__x86_64__)
  return *std::array{&registers_.rdi, &registers_.rsi, &registers_.rdx, &registers_.r10,
                     &registers_.r8}[number];
#elif defined(__aarch64__)
  return registers_.regs[number];
#elif defined(__powerpc64__)
  return number == 0 ? registers_.orig_gpr3 : registers_.gpr[3 + number];
#else
#error "opkiln traces on x86-64, AArch64 and POWER"
#endif
}

StoppedCall::StoppedCall(pid_t pid) : pid_(pid) { TransferRegisters(/*to_process=*/false); }

void StoppedCall::TransferRegisters(bool to_process) {
  iovec place{&registers_, sizeof(registers_)};
  ptrace(to_process ? PTRACE_SETREGSET : PTRACE_GETREGSET, pid_, NT_PRSTATUS, &place);
}

void StoppedCall::Record(const Syscall& call, Recorder& recorder) {
  uint64_t flags = call.shape.flags == CallShape::kNoArg ? 0 : Argument(call.shape.flags);
  switch (call.special) {
    case Special::kOpaque:
      return recorder.MarkUntracked(std::string("it used ") + call.name);
    case Special::kConnect: {
      sockaddr_un address{};
      ReadMemory(Argument(1), &address, std::min<size_t>(Argument(2), sizeof(address) - 1));
      if (address.sun_family == AF_UNIX && IsNameService(address.sun_path)) return;
      return recorder.MarkUntracked("it connected to a server");
    }
    case Special::kTwoPaths:
      return RecordMove(call, recorder);
    case Special::kOpenHow:  // The flags come first in struct open_how.
      ReadMemory(Argument(2), &flags, sizeof(flags));
      break;
    case Special::kNone:
      break;
  }
  Change change = call.shape.touch == Touch::kOpen ? ChangeOfOpen(flags) : call.change;
  if (std::string_view(call.name) == "unlinkat" && (flags & AT_REMOVEDIR) != 0)
    change = Change::kRemoveFolder;
  RecordPath(call.shape, flags, change, recorder);
}

void StoppedCall::RecordMove(const Syscall& call, Recorder& recorder) {
  const bool is_plain_rename = call.change == Change::kRenameAway &&
                               (std::string_view(call.name) != "renameat2" || Argument(4) == 0);
  // The source is checked first. A move that fails must not claim its target, or the launcher would
  // replace that file.
  if (const auto source = PathOf(call.shape, recorder); source && !recorder.CheckMoveFrom(*source))
    return;
  RecordPath(call.shape.folder == CallShape::kNoArg ? OnPath(Touch::kWrite, 1)
                                                    : AtFolder(Touch::kWrite, 0, 2),
             0, is_plain_rename ? Change::kRenameOnto : Change::kCreateNew, recorder);
  RecordPath(call.shape, 0, call.change, recorder);
}

void StoppedCall::RecordPath(const CallShape& shape, uint64_t flags, Change change,
                             Recorder& recorder) {
  const std::optional<std::string> path = PathOf(shape, recorder);
  if (!path) return;
  const std::string stand_in =
      recorder.BeforeCallOf(pid_, Classify(shape.touch, flags, *path), change, *path);
  if (!stand_in.empty() && (shape.path == CallShape::kNoArg || !ReplacePath(shape.path, stand_in)))
    recorder.MarkUntracked("the memory of one of its programs cannot be written");
}

std::optional<std::string> StoppedCall::PathOf(const CallShape& shape, Recorder& recorder) {
  std::optional<std::string> path = "";
  if (shape.path != CallShape::kNoArg) path = ReadText(Argument(shape.path));
  if (!path) recorder.MarkUntracked("the memory of one of its programs cannot be read");
  if (!path || path->starts_with('/')) return path;
  const int folder =
      shape.folder == CallShape::kNoArg ? AT_FDCWD : static_cast<int>(Argument(shape.folder));
  if (path->empty() && folder == AT_FDCWD) return std::nullopt;
  std::error_code error;
  const std::string base = std::filesystem::read_symlink(
      "/proc/" + std::to_string(pid_) +
          (folder == AT_FDCWD ? "/cwd" : "/fd/" + std::to_string(folder)),
      error);
  // A final slash makes the call follow a symlink.
  if (base.starts_with('/')) return path->empty() ? base : (base == "/" ? "" : base) + "/" + *path;
  if (folder == AT_FDCWD) recorder.MarkUntracked("/proc does not show its working folder");
  return std::nullopt;
}

// The new path goes below the stack's end, where the kernel would also put a signal's frame.
bool StoppedCall::ReplacePath(int argument, const std::string& path) {
#if defined(__x86_64__)
  const uint64_t stack = registers_.rsp;
#elif defined(__aarch64__)
  const uint64_t stack = registers_.sp;
#else
  const uint64_t stack = registers_.gpr[1];
#endif
  const size_t size = path.size() + 1;
  const uint64_t address = stack - kRedZone - (stack_used_ += size);
  const iovec local{const_cast<char*>(path.c_str()), size};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process.
  const iovec remote{reinterpret_cast<void*>(address), size};
  if (process_vm_writev(pid_, &local, 1, &remote, 1, 0) != static_cast<ssize_t>(size)) return false;
  replaced_.emplace_back(argument, std::exchange(Argument(argument), address));
  TransferRegisters(/*to_process=*/true);
  return true;
}

void StoppedCall::Restore() {
  TransferRegisters(/*to_process=*/false);
  for (const auto& [argument, value] : replaced_) {
#if defined(__aarch64__)
    if (argument == 0) continue;  // That register now holds the call's result.
#endif
    Argument(argument) = value;
  }
  TransferRegisters(/*to_process=*/true);
}

bool StoppedCall::ReadMemory(uint64_t address, void* into, size_t size) const {
  const iovec local{into, size};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process.
  const iovec remote{reinterpret_cast<void*>(address), size};
  return process_vm_readv(pid_, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
}

// Reads a C string from the process. A bad pointer gives an empty string, since the call itself
// will fail. Returns nullopt if the process's memory may not be read.
std::optional<std::string> StoppedCall::ReadText(uint64_t address) const {
  // An aligned piece never crosses into the next page, which may not be mapped.
  std::array<char, 512> piece;
  std::string text;
  while (text.size() < PATH_MAX) {
    const size_t size = piece.size() - (address % piece.size());
    if (!ReadMemory(address, piece.data(), size)) {
      return errno == EFAULT || errno == ESRCH ? std::optional<std::string>("") : std::nullopt;
    }
    const size_t length = strnlen(piece.data(), size);
    text.append(piece.data(), length);
    if (length < size) break;
    address += size;
  }
  return text;
}

}  // namespace opkiln
