#include "common/config/package.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/base/files.h"

namespace opkiln {

Result<Package> Package::OfThisProgram() {
  std::error_code error;
  const std::string program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return FailErrno("cannot read /proc/self/exe (is /proc mounted?)", error.value());
  const std::string prefix(DirName(DirName(program)));

  std::string pattern;
  for (const char c : prefix) pattern += {'\\', c};
  if (pattern.starts_with("\\/")) pattern.erase(0, 1);
  // The three patterns are for the package itself, a build tree or `pip --target`, and an
  // environment's prefix.
  pattern += "{,/opkiln,/lib{,64}/python3*/{site,dist}-packages/opkiln}/libexec/opkilnd";
  glob_t matches{};
  std::string daemon;
  if (glob(pattern.c_str(), GLOB_BRACE, nullptr, &matches) == 0) daemon = matches.gl_pathv[0];
  globfree(&matches);
  if (daemon.empty()) {
    return Fail(Code::kSystem, "cannot find the opkiln package under " + prefix +
                                   "; install it again with pip, and link to this program "
                                   "instead of copying it");
  }
  return Package(std::string(DirName(DirName(daemon))));
}

Strings Package::BundledOps() const { return ListFolder(folder_ + "/kernels"); }

std::string Package::LocateOp(const std::string& name) const {
  std::error_code ignored;
  const bool bundled = std::ranges::contains(BundledOps(), name) &&
                       !std::filesystem::exists(name + "/op.toml", ignored);
  return bundled ? Absolute(name, folder_ + "/kernels") : Absolute(name);
}

}  // namespace opkiln
