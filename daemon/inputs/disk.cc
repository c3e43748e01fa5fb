#include "daemon/inputs/disk.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <filesystem>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "daemon/base/digest.h"
#include "daemon/inputs/elf_file.h"

namespace opkiln {
namespace {

Fd Open(const std::string& path) {
  return Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
}

FileIdentity Identify(int folder, const char* path, int flags) {
  struct statx info{};
  if (statx(folder, path, flags, STATX_BASIC_STATS, &info) != 0) return {};
  return FileIdentity::Of(info);
}

// Whether the file is on tmpfs, where a write through mmap() may change no timestamp.
bool IsInMemory(const Fd& file) {
  struct statfs info{};
  return fstatfs(file.get(), &info) == 0 && info.f_type == TMPFS_MAGIC;
}

// Hashes only the parts of a shared library that a linker reads. Torch's libraries hold 700 MB of
// code, which a linker never reads.
std::optional<Digest> DigestOfSymbols(const Fd& file) {
  const ElfFile elf(file);
  const std::vector<ElfFile::Section> sections = elf.Sections();
  GElf_Ehdr head{};
  if (sections.empty() || gelf_getehdr(elf.get(), &head) == nullptr || head.e_type != ET_DYN)
    return std::nullopt;
  Hasher hasher;
  hasher.Field("symbols", {reinterpret_cast<const char*>(&head), sizeof(head)});
  for (const auto& [section, header, name] : sections) {
    hasher.Field(name, {reinterpret_cast<const char*>(&header), sizeof(header)});
    if (!name.starts_with(".dyn") && !name.starts_with(".gnu.") && !name.starts_with(".note"))
      continue;
    const Elf_Data* data = elf_rawdata(section, nullptr);
    if (data != nullptr && data->d_buf != nullptr)
      hasher.Add({static_cast<const char*>(data->d_buf), data->d_size});
  }
  return hasher.Finish();
}

}  // namespace

FileState Look(const std::string& path) {
  FileState state{.identity =
                      Identify(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC)};
  state.denied = !state.identity.exists() && errno == EACCES;
  std::error_code ignored;
  if (state.identity.is_link()) state.content = std::filesystem::read_symlink(path, ignored);
  return state;
}

uint64_t UniqueMountOf(const std::string& path) {
  // STATX_MNT_ID_UNIQUE and the place of stx_mnt_id, which older headers lack.
  constexpr unsigned kUniqueId = 0x4000;
  constexpr size_t kOffset = 0x90;
  static const std::string* const kBoot =
      new std::string(ReadFile("/proc/sys/kernel/random/boot_id").value_or(""));
  struct statx info{};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, kUniqueId, &info) != 0 ||
      (info.stx_mask & kUniqueId) == 0 || kBoot->empty()) {
    return 0;
  }
  const std::string_view id(reinterpret_cast<const char*>(&info) + kOffset, sizeof(uint64_t));
  return std::hash<Digest>()(Hasher().Add(*kBoot).Add(id).Finish());
}

FileState ReadContent(const std::string& path, const FileIdentity& found, bool local,
                      records::Use use) {
  const Fd file = Open(path);
  if (!file) {
    // A program can be executable and not readable.
    return {found, errno == EACCES ? std::string(Digest::Of(found.bytes()).bytes()) : ""};
  }
  FileState state{.identity = Identify(file.get(), "", AT_EMPTY_PATH)};
  const bool settled = state.identity.NanosecondsUntilSettled() == 0;
  std::optional<Digest> digest;
  if (state.identity.is_file()) {
    if (use == records::USE_SYMBOLS) digest = DigestOfSymbols(file);
    if (!digest)
      digest = use == records::USE_CHECKSUM ? Digest::ChecksumOfFile(file.get())
                                            : Digest::OfFile(file.get());
  } else if (state.identity.is_folder()) {
    digest = Digest::Of(Join(ListFolder(path), "/"));
  }
  if (digest && Identify(file.get(), "", AT_EMPTY_PATH) == state.identity) {
    state.content = digest->bytes();
    state.settled = settled && state.identity.is_file() && !(local && IsInMemory(file));
  }
  return state;
}

}  // namespace opkiln
