#include "daemon/frontend/planner.h"

#include <set>

#include "common/base/files.h"
#include "daemon/exec/restart.h"
#include "daemon/paths/roots.h"
#include "daemon/probe/compiler.h"

namespace opkiln {

void Planner::Run(const v1::Target& target, const Settings& settings, const Requester& requester,
                  Body body, std::function<void(Result<>, std::shared_ptr<PlanInputs>)> done) {
  const auto last_pass = std::make_shared<std::shared_ptr<PlanInputs>>();
  const auto shared_probes = std::make_shared<std::set<Digest>>();
  auto pass = [=, this, environment = requester.environment, since = requester.since,
               body = std::move(body)](const RunAction& run) -> Result<> {
    *last_pass = std::make_shared<PlanInputs>(PlanInputs{RecordingFileSystem(inputs_, since)});
    PlanInputs& inputs = **last_pass;
    ProbeContext context{inputs.fs, *environment, settings, package_};
    context.run = [&](Action probe) {
      RelocateProbe(probe, context);
      return Probe(probe, run, inputs);
    };
    context.run_shared = [&](Action probe) {
      RelocateProbe(probe, context);
      shared_probes->insert(probe.Key());
      return Probe(probe, run, inputs);
    };
    Hardware hardware = TRY(Hardware::For(target, gpus_, context));
    Result<> planned = body(hardware, context);
    inputs.gpus = hardware.detected();
    return planned;
  };
  Detour through_tier;
  if (!requester.sharing.location().empty()) {
    through_tier = {[shared_probes](const Digest& key) { return shared_probes->contains(key); },
                    [this, requester](Action probe, Executor::Done ran) {
                      graphs_.RunShared(std::move(probe), requester, RedactCompilerReport,
                                        std::move(ran));
                    }};
  }
  RunWithRestarts(
      executor_, requester, std::move(pass),
      [this, last_pass, done = std::move(done)](Result<> planned) {
        // A driver may have come up since the daemon looked.
        if (!planned && planned.error().code == Code::kToolchain) gpus_.ForgetEmpty();
        done(std::move(planned), std::move(*last_pass));
      },
      std::move(through_tier));
}

Result<ProbeOutput> Planner::Probe(const Action& action, const RunAction& run,
                                   PlanInputs& inputs) const {
  ActionResult result = TRY(run(action));
  ProbeOutput output{.ok = result.exit_code == 0,
                     .log = result.run.standard_output() + result.run.log()};
  if (result.run.has_output()) output.output = TRY(ReadFile(blobs_.PathOf(result.run.output())));
  inputs.probes.push_back(std::move(result));
  return output;
}

}  // namespace opkiln
