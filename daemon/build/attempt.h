#ifndef OPKILN_DAEMON_BUILD_ATTEMPT_H_
#define OPKILN_DAEMON_BUILD_ATTEMPT_H_

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/build/executor.h"
#include "daemon/build/headers.h"
#include "daemon/build/question.h"
#include "daemon/plan/recipe.h"
#include "daemon/probe/gpu_cache.h"
#include "daemon/probe/hardware.h"
#include "opkiln.pb.h"

namespace opkiln {

// The parts of the daemon that answer questions. They outlive each use.
struct Workshop {
  Store& store;
  Inputs& inputs;
  Executor& executor;
  Headers& headers;
  GpuCache& gpus;
  const Package& package;
};

// One try at answering a question: from the stored memo, or else by probing,
// planning, compiling and linking, and then making sure that no input has moved.
class Attempt {
 public:
  // `proceed` is asked before any work, and again with what the plan rests on.
  // Its error ends the attempt.
  using Gate = std::function<Result<>(const Witness&)>;

  // The verdict is to be right for whoever asked before `since`.
  Attempt(const Workshop& workshop, const Question& question, Clock::time_point since,
          Activity& activity, Gate proceed);

  Verdict Run();

 private:
  std::optional<Verdict> FromMemo();
  Result<v1::Result> Answer(const Prober& prober);
  Result<v1::Result> Build(Hardware& hardware, const Prober& prober);
  Result<std::vector<records::Blob>> RunAll(const std::vector<Action>& actions,
                                            const Recipe& recipe);
  Result<v1::Result> Warm(const std::vector<Headers::Wish>& wishes);
  Requester AsRequester() const;
  void Note(const Action& action, const Ran& ran);
  Result<ProbeOutput> RunProbe(const Action& action);
  // Checks all inputs again, and stores the memo if they hold.
  void Conclude(Survey& plan, Verdict& verdict);

  const Workshop& workshop_;
  const Question& question_;
  Activity& activity_;
  const Gate proceed_;
  const Clock::time_point since_;

  std::string op_;
  records::Blob library_;
  std::optional<std::string> gpus_;
  std::vector<Ran> ran_;
  v1::Result report_;  // The outcome, commands and warnings so far.
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_BUILD_ATTEMPT_H_
