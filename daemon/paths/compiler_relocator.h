#ifndef OPKILN_DAEMON_PATHS_COMPILER_RELOCATOR_H_
#define OPKILN_DAEMON_PATHS_COMPILER_RELOCATOR_H_

#include "daemon/exec/relocator.h"
#include "daemon/paths/input_scanner.h"
#include "daemon/store/store.h"

namespace opkiln {

// Gives the executor what this folder knows of the paths in a compiler's output.
class CompilerRelocator final : public Relocator {
 public:
  explicit CompilerRelocator(Store& store) : store_(store) {}

  RootNames GuessRealRoots(const Action& action, const records::Run* last) override;
  Action WithPrefixMaps(Action command, const std::string& scratch) const override;
  Result<> RestoreRealPaths(const Action& command, ProcessResult& process) const override;
  RootNames Examine(const Action& action, const Environment& environment,
                    ActionResult& result) override;

 private:
  Store& store_;
  InputScanner scanner_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_COMPILER_RELOCATOR_H_
