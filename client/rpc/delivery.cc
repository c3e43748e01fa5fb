#include "client/rpc/delivery.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/rpc/wire.h"
#include "common/base/fd.h"
#include "common/base/text.h"

namespace opkiln {
namespace {

// Compilers differ in what they do to a link, a pipe or a device, and refuse to replace a source.
Result<> CheckPlace(const std::string& path, const std::string& source) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return {};
  if (!S_ISREG(info.st_mode)) return Fail(Code::kInvalid, path + " is not a regular file");
  std::error_code ignored;
  if (std::filesystem::equivalent(source, path, ignored))
    return Fail(Code::kInvalid, path + " is also the source");
  return {};
}

// Adds the execute bits that the umask allows, as a linker does to a file that it did not create.
void MakeExecutable(const Fd& file, mode_t mode) {
  const mode_t mask = umask(0);
  umask(mask);
  fchmod(file.get(), (mode & 0777) | (0111 & ~mask));
}

bool Copy(const Fd& from, off_t size, const Fd& to) {
  for (off_t sent = 0; sent < size;) {
    if (TEMP_FAILURE_RETRY(sendfile(to.get(), from.get(), &sent, size - sent)) <= 0) return false;
  }
  // NFS reports a full disk only when a descriptor is closed.
  return close(dup(to.get())) == 0;
}

Result<> Write(const OutputFile& output) {
  const Fd stored(open(output.stored.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat contents{};
  if (!stored || fstat(stored.get(), &contents) != 0)
    return FailErrno("cannot open " + output.stored);
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(contents.st_size, limit.rlim_cur))
    return Fail(Code::kInvalid, output.path + " would pass the limit on a file's size");

  struct stat earlier{};
  const bool exists = lstat(output.path.c_str(), &earlier) == 0;
  const bool is_kept =
      exists && (output.arrival == v1::OutputFile::ARRIVAL_IN_PLACE ||
                 (output.arrival == v1::OutputFile::ARRIVAL_AFTER_REMOVAL && earlier.st_size == 0));
  // A new file appears whole or not at all.
  const std::string path =
      is_kept ? output.path : output.path + ".opkiln-" + RandomHex().substr(0, 8);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, output.mode));
  if (!file) return FailErrno("cannot create " + output.path);
  if (is_kept && (output.mode & 0100) != 0) MakeExecutable(file, earlier.st_mode);
  if (Copy(stored, contents.st_size, file) &&
      (is_kept || rename(path.c_str(), output.path.c_str()) == 0))
    return {};
  const std::unexpected<Error> error = FailErrno("cannot write " + output.path);
  if (!is_kept) unlink(path.c_str());
  return error;
}

}  // namespace

Result<> DeliverFiles(const Compiled& compiled) {
  for (const OutputFile& output : compiled.files) TRY(CheckPlace(output.path, compiled.source));
  for (const OutputFile& output : compiled.files) {
    if (output.stored.empty()) {
      unlink(output.path.c_str());
    } else {
      TRY(Write(output));
    }
  }
  return {};
}

}  // namespace opkiln
