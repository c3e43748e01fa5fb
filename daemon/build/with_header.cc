#include "daemon/build/with_header.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <string>

#include "client/support/files.h"
#include "daemon/inputs/parallel.h"
#include "daemon/plan/preprocessed.h"

namespace opkiln {
namespace {

bool Succeeded(const Result<Work>& work) { return work && work->launched.report.exit_code() == 0; }

std::string OutputOf(const Work& work, const Action& action) {
  return ReadFile(Absolute(action.output, work.scratch.folder())).value_or("");
}

// Returns the plain preprocessor's run.
std::optional<Work> Prove(const Action& compile, const Action& make, const Ran& header,
                          const Requester& requester, Executor& executor, const Blobs& blobs,
                          const Starter& start) {
  const Result<Ran> header_text = executor.Run(Preprocessing(make), requester);
  if (!header_text || header_text->exit_code != 0) return std::nullopt;
  const Action forcing = PreprocessingWithHeader(compile, make, header.run.output());
  const Result<Work> forced = start(forcing, "-forced", {});
  if (!Succeeded(forced)) return std::nullopt;
  const Action preprocessing = Preprocessing(compile);
  Result<Work> plain = start(preprocessing, "-plain", {});
  if (!Succeeded(plain) ||
      !MeansTheSame(OutputOf(*plain, preprocessing),
                    ReadFile(blobs.PathOf(header_text->run.output())).value_or(""),
                    OutputOf(*forced, forcing))) {
    return std::nullopt;
  }
  return *std::move(plain);
}

}  // namespace

std::optional<Work> CompileWithHeader(const Action& compile, const Action& make,
                                      const Requester& requester, Executor& executor,
                                      const Blobs& blobs, const Starter& start) {
  const std::optional<Ran> header = executor.Lookup(make.Key(), requester);
  if (!header) return std::nullopt;

  std::optional<Result<Work>> compiled;
  std::optional<Work> plain;
  std::atomic<bool> refuted = false;
  std::atomic<int> next = 0;
  RunOnThreads(2, [&] {
    for (int task = 0; (task = next++) < 2;) {
      if (task == 1) {
        compiled.emplace(start(WithHeader(compile, make, header->run.output()), "",
                               [&] { return refuted.load(); }));
      } else if (auto proof = Prove(compile, make, *header, requester, executor, blobs, start)) {
        plain.emplace(*std::move(proof));
      } else {
        refuted = true;
      }
    }
  });

  // The header's inputs may have been edited since the first look.
  Requester now = requester;
  now.since = Clock::now();
  const std::optional<Ran> still = executor.Lookup(make.Key(), now);
  if (!plain || !compiled || !Succeeded(*compiled) || !still ||
      still->run.manifest() != header->run.manifest()) {
    if (refuted)
      spdlog::info("{}: {} plainly, since a precompiled header could change it", requester.op,
                   Printable(compile.label));
    return std::nullopt;
  }
  Work work = **std::move(compiled);
  records::RunnerReport& report = work.launched.report;
  const records::RunnerReport& read_plainly = plain->launched.report;
  report.mutable_accesses()->MergeFrom(read_plainly.accesses());
  if (!read_plainly.changed().empty()) report.set_changed(read_plainly.changed());
  if (!read_plainly.untracked().empty()) report.set_untracked(read_plainly.untracked());
  work.launched.log.insert(0, WarningsOfHeader(header->run.log()));
  // The compiler leaves the precompiled header's files out of a dependency file.
  if (!compile.side_output.empty() &&
      rename(Absolute(compile.side_output, plain->scratch.folder()).c_str(),
             Absolute(compile.side_output, work.scratch.folder()).c_str()) != 0) {
    return std::nullopt;
  }
  return work;
}

}  // namespace opkiln
