#include "daemon/frontend/blame.h"

#include <fmt/core.h>

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "common/base/files.h"
#include "daemon/toolchain/gpu_targets.h"

namespace opkiln {
namespace {

struct Trial {
  CudaCode code;
  bool fails = false;
};

std::string NoteOn(const std::vector<Trial>& trials, CudaCodes codes, std::string_view source) {
  std::set<CudaArch> failing;
  Strings names;
  for (const Trial& trial : trials) {
    if (!trial.fails) continue;
    failing.insert(trial.code.arch);
    names.push_back("sm_" + trial.code.arch.digits());
  }
  if (failing.empty() || failing.size() == trials.size()) return "";
  std::erase_if(codes, [&](const CudaCode& code) { return failing.contains(code.arch); });
  return fmt::format("{} fails for {} only. It compiles with TORCH_CUDA_ARCH_LIST=\"{}\"",
                     BaseName(source), Join(names, ", "), FormatCudaArchList(codes));
}

}  // namespace

void BlameArchitectures(const LauncherCall& call, const Requester& requester, Executor& executor,
                        std::function<void(std::string)> done) {
  Options options = call.invocation.options;
  const CudaCodes codes = call.invocation.dialect == Dialect::kNvcc && !call.invocation.as_given
                              ? TakeCudaCodes(options, {}).value_or(CudaCodes())
                              : CudaCodes();
  // Machine code is made from PTX, so one trial of the machine code tests both.
  std::map<CudaArch, CudaCode> by_arch;
  for (const CudaCode& code : codes) {
    if (!by_arch.contains(code.arch) || !code.ptx) by_arch[code.arch] = code;
  }
  if (by_arch.size() < 2) return done("");
  const auto trials = std::make_shared<std::vector<Trial>>();
  for (const auto& [arch, code] : by_arch) trials->push_back({code});
  ForEachAsync(
      executor.tasks(), trials->size(), requester.MaxJobs(executor.cores()),
      [call, requester, trials, &executor](size_t i, TaskRunner::Task finished) {
        executor.Run(
            PlanDeviceOnly(call.invocation, (*trials)[i].code, call.base), requester,
            [trials, i, finished = std::move(finished)](const Result<ActionResult>& result) {
              (*trials)[i].fails = !result || result->exit_code != 0;
              finished();
            });
      },
      [trials, codes, source = call.invocation.source, done = std::move(done)] {
        done(NoteOn(*trials, codes, source));
      });
}

}  // namespace opkiln
