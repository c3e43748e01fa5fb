#ifndef OPKILN_COMMON_CONFIG_PACKAGE_H_
#define OPKILN_COMMON_CONFIG_PACKAGE_H_

#include <string>

#include "common/base/result.h"
#include "common/base/text.h"

namespace opkiln {

// The installed Python package's folder. It also holds the daemon and its helper programs, so that
// the Python hook finds them on any node without PATH.
class Package {
 public:
  explicit Package(std::string folder) : folder_(std::move(folder)) {}

  // Finds the package from the path of the running program, which lies in a bin folder or in the
  // package.
  static Result<Package> OfThisProgram();

  const std::string& folder() const { return folder_; }
  std::string daemon() const { return folder_ + "/libexec/opkilnd"; }
  std::string command() const { return folder_ + "/libexec/opkiln"; }
  std::string launcher() const { return folder_ + "/libexec/opkiln-cc"; }
  std::string runner() const { return folder_ + "/libexec/opkiln-runner"; }
  std::string gpu_probe() const { return folder_ + "/libexec/opkiln-gpus"; }
  std::string preload_library() const { return folder_ + "/libexec/libopkiln-preload.so"; }
  std::string logging_library() const { return folder_ + "/libexec/libopkiln-logging.so"; }
  std::string interceptor() const { return folder_ + "/libexec/libopkiln-intercept.so"; }
  std::string hook_folder() const { return folder_ + "/_hook"; }

  // The names of the ops that ship in the package.
  Strings BundledOps() const;
  // The op.toml or folder that `name` means: a path if it has a '/' or is a folder
  // with an op.toml, and otherwise a bundled op if there is one.
  std::string LocateOp(const std::string& name) const;

 private:
  std::string folder_;
};

}  // namespace opkiln

#endif  // OPKILN_COMMON_CONFIG_PACKAGE_H_
