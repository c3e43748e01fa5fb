#include "daemon/toolchain/compiler_tuner.h"

#include "common/base/files.h"
#include "daemon/toolchain/nvcc_quoting.h"
#include "daemon/toolchain/tuning.h"

namespace opkiln {

Resources CompilerTuner::Estimate(const Action& action) const {
  Resources resources = EstimateResources(action);
  resources.useful_memory = action.kind == Action::Kind::kLink ? 0 : kUsefulMemory;
  return resources;
}

Action CompilerTuner::Tune(const Action& action, const Allocation& allocation,
                           const Limits& limits) const {
  // A wrapper may add -g, and the caller's object would then list the flags for the heap.
  const bool keeps_heap =
      LimitsMemory(limits) ||
      (action.for_launcher && action.tool == Action::Tool::kGcc && IsScript(action.argv[0].text));
  return Tuned(action, allocation.cores, keeps_heap ? 0 : allocation.memory);
}

Result<> CompilerTuner::CheckScratch(const Action& action, const std::string& folder) const {
  // nvcc passes its temporary files to fatbinary in a list with commas.
  if (!action.uses_shell || (IsSafeInQuotes(folder) && !folder.contains(','))) return {};
  return Fail(Code::kInvalid,
              "nvcc cannot work in " + ShellQuote(DirName(DirName(folder))) +
                  "; set OPKILN_HOME to a path without $, `, \\, commas and quotes");
}

}  // namespace opkiln
