#ifndef OPKILN_DAEMON_PATHS_INPUT_SCANNER_H_
#define OPKILN_DAEMON_PATHS_INPUT_SCANNER_H_

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/action/action.h"
#include "daemon/base/mutex.h"

namespace opkiln {

// Searches the files that a command read for ties to its roots. Thread-safe.
//
// A manifest's path under a root is taken to move with that root. That is wrong if the command came
// to it in another way than through its arguments:
// 1. /a/op.cc has `#include "/a/config.h"`, and is built.
// 2. Someone copies /a to /b, and edits /a/config.h.
// 3. A build in /b reads /a/config.h, but the moved manifest would check /b/config.h.
// So a root is pinned if an input has its folder, or the way to it from a folder that was searched.
class InputScanner {
 public:
  struct Findings {
    std::map<std::string, std::string> pinned_roots;  // Each with its reason.
    Strings users_of_file_macro;
    bool has_quoted_line_marker = false;
    std::string changed;  // A file that is no longer what the command read.
  };

  // `environment` is the caller's.
  Findings Scan(const Action& action, const records::Run& run, const records::Manifest& manifest,
                const Environment& environment);

 private:
  struct Found {
    bool uses_file_macro = false;
    bool has_quoted_line_marker = false;
    std::vector<size_t> ties;
  };

  Mutex mutex_;
  // By the digest of a file together with the ties that were searched for.
  std::unordered_map<Digest, Found> found_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_INPUT_SCANNER_H_
