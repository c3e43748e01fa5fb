#include "daemon/tracer/redirects.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/base/fd.h"
#include "common/base/files.h"

namespace opkiln {
namespace {

constexpr size_t kMaxClaims = 4096;

// Returns an empty string if the path does not exist.
std::string Resolved(std::string_view path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

// Resolves all but the last name. Returns an empty string if the folder does not exist.
std::string WithRealFolder(const std::string& path) {
  const std::string folder = Resolved(DirName(path));
  return folder.empty() ? "" : Absolute(BaseName(path), folder);
}

}  // namespace

Redirects::Redirects(const std::string& scratch)
    : scratch_(scratch), real_scratch_(Resolved(scratch)) {}

const Redirects::Claim* Redirects::Find(const std::string& path) const {
  if (!names_.contains(BaseName(path))) return nullptr;
  const auto found = by_real_path_.find(WithRealFolder(path));
  return found == by_real_path_.end() ? nullptr : &claims_[found->second];
}

Result<std::string> Redirects::Route(const std::string& path, Change change) {
  if (change == Change::kNone) return IsClaimed(path) ? Find(path)->stand_in : "";
  const std::string real = WithRealFolder(path);
  // Without its folder, the call fails by itself.
  if (real.empty() || IsWithin(real, real_scratch_)) return "";
  if (change == Change::kMakeFolder) {
    if (access(path.c_str(), F_OK) == 0 && !IsClaimed(path)) return "";
    return RunsPlainly(PlainReason::kSideEffect, "it makes the folder " + path);
  }
  if (change == Change::kRemoveFolder) {
    if (access(path.c_str(), F_OK) != 0 && !IsClaimed(path)) return "";
    return RunsPlainly(PlainReason::kSideEffect, "it removes the folder " + path);
  }
  if (!by_real_path_.contains(real)) TRY(Add(path, real, change));
  Claim& claim = claims_[by_real_path_[real]];
  if (change == Change::kRemove || change == Change::kRenameAway)
    claim.arrival = records::ARRIVAL_AFTER_REMOVAL;
  if (change == Change::kRenameOnto) claim.arrival = records::ARRIVAL_BY_RENAME;
  return claim.stand_in;
}

Result<> Redirects::Add(const std::string& path, const std::string& real, Change change) {
  struct stat info{};
  const bool exists = lstat(path.c_str(), &info) == 0;
  if (exists && !S_ISREG(info.st_mode))
    return RunsPlainly(PlainReason::kOutput, path + " is not a regular file");
  if (change == Change::kRenameAway || change == Change::kSetMode ||
      (exists && change == Change::kCreateNew))
    return RunsPlainly(PlainReason::kSideEffect, "it changes " + path + ", which it did not write");
  if (claims_.size() == kMaxClaims)
    return RunsPlainly(PlainReason::kOutput, "it writes more than 4,096 files");
  const std::string stand_in =
      Absolute(std::string(kStandInPrefix) + std::to_string(claims_.size()), scratch_);
  // The call has to find a file where there is one.
  if (exists && !Fd(open(stand_in.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)))
    return RunsPlainly(PlainReason::kFailure,
                       FailErrno("cannot create " + stand_in).error().message);
  by_real_path_[real] = claims_.size();
  if (exists) earlier_files_.emplace(info.st_dev, info.st_ino);
  names_.emplace(BaseName(path));
  claims_.push_back({path, stand_in, change});
  return {};
}

bool Redirects::LeadsToClaim(std::string path) const {
  constexpr int kMaxSymlinks = 40;
  struct stat info{};
  for (int symlinks = 0; !claims_.empty() && symlinks < kMaxSymlinks; ++symlinks) {
    if (IsClaimed(path)) return true;
    if (lstat(path.c_str(), &info) != 0) return false;
    if (!S_ISLNK(info.st_mode)) return earlier_files_.contains({info.st_dev, info.st_ino});
    std::error_code ignored;
    path = Absolute(std::filesystem::read_symlink(path, ignored).native(), DirName(path));
  }
  return false;
}

bool Redirects::HasClaimIn(const std::string& folder) const {
  const std::string real = claims_.empty() ? "" : Resolved(folder);
  return std::ranges::any_of(by_real_path_,
                             [&](const auto& claim) { return DirName(claim.first) == real; });
}

void Redirects::Fill(records::RunnerReport& report, const std::set<std::string>& looked_at) const {
  std::set<const Claim*> examined;
  for (const std::string& path : looked_at) examined.insert(Find(path));
  for (const Claim& claim : claims_) {
    struct stat info{};
    const bool is_left = lstat(claim.stand_in.c_str(), &info) == 0;
    // A file that the command created and removed again was a temporary one.
    if (!is_left && claim.first == Change::kCreateNew) continue;
    records::WrittenFile& written = *report.add_written();
    records::FileEffect& effect = *written.mutable_effect();
    effect.set_path(claim.path);
    effect.set_removed(!is_left);
    if (!is_left) continue;
    written.set_stand_in(std::string(BaseName(claim.stand_in)));
    effect.set_mode(info.st_mode & 0777);
    // The command may have found no earlier file, and so not shown what it does to one. binutils
    // look for one, remove it, and open their output to read as well. Other tools overwrite the
    // file.
    const bool would_remove = claim.arrival == records::ARRIVAL_IN_PLACE &&
                              claim.first == Change::kWriteAndRead && examined.contains(&claim);
    effect.set_arrival(would_remove ? records::ARRIVAL_AFTER_REMOVAL : claim.arrival);
  }
}

}  // namespace opkiln
