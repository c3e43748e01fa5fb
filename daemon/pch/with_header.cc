#include "daemon/pch/with_header.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <string>

#include "common/base/files.h"
#include "daemon/paths/prefix_maps.h"
#include "daemon/pch/header_state.h"
#include "daemon/pch/header_trial.h"
#include "daemon/pch/plain_log.h"
#include "daemon/pch/preprocessed.h"
#include "daemon/pch/private_fields.h"

namespace opkiln {
namespace {

bool Succeeded(const Result<ProcessResult>& process) {
  return process && process->report.exit_code() == 0;
}

std::string OutputOf(const ProcessResult& process, const Action& action) {
  return ReadFile(Absolute(action.main_output(), process.scratch.folder())).value_or("");
}

// The preprocessor's runs, and what they printed. The expansions point into the texts.
struct Proof {
  std::optional<ProcessResult> plain_run;
  std::string plain_text;
  std::string header_text;
  Expansion plain;
  Expansion header;
};

// Whether the source avoids state that clang loses in a precompiled header. These checks depend on
// the source, so the trial of the header alone cannot make them.
bool ClangKeepsState(const Action& compile, const Action& make, const Proof& proof,
                     const ProcessResult& plain_run, const CommandSlot& slot) {
  if (RenamesFile(proof.plain, proof.header, plain_run.report) ||
      MayLoseUnusedField(compile, proof.plain, proof.header)) {
    return false;
  }
  const Result<ActionResult> popped = slot.probe(PoppingMacros(make, proof.plain));
  return popped && popped->exit_code == 0;
}

// Fills in `proof`, and returns whether it holds. The checks that cost least come first.
bool Prove(const Action& compile, const Action& make, const ActionResult& header,
           const Blobs& blobs, const CommandSlot& slot, Proof& proof) {
  const Result<ActionResult> header_text = slot.probe(Preprocessing(make));
  if (!header_text || header_text->exit_code != 0) return false;
  proof.header_text = ReadFile(blobs.PathOf(header_text->run.output())).value_or("");
  proof.header = Expansion::Of(proof.header_text);
  if (LostState(proof.header, make)) return false;

  const Action forcing = PreprocessingWithHeader(compile, make, header.run.output());
  const Result<ProcessResult> forced = slot.run(forcing, "-forced", {});
  if (!Succeeded(forced)) return false;
  const Action preprocessing = Preprocessing(compile);
  Result<ProcessResult> plain = slot.run(preprocessing, "-plain", {});
  // A source that runs its directives a second time may get a warning for that.
  if (!Succeeded(plain) || !HasWarningsOf(plain->log, forced->log)) return false;
  proof.plain_text = OutputOf(*plain, preprocessing);
  proof.plain = Expansion::Of(proof.plain_text);
  proof.plain_run.emplace(*std::move(plain));
  const std::string forced_text = OutputOf(*forced, forcing);
  return MeansTheSame(proof.plain, proof.header, Expansion::AfterHeader(forced_text)) &&
         (make.tool == Action::Tool::kGcc ||
          ClangKeepsState(compile, make, proof, *proof.plain_run, slot));
}

// Removes the accesses to the folders in which the header was made. Returns false if the object
// holds one of those.
bool DropOtherEnvironment(const PathMove& move, const Action& compile, ProcessResult& process) {
  if (move.empty()) return true;
  auto& accesses = *process.report.mutable_accesses();
  const auto is_there = [&](const records::Access& access) {
    return move(access.path()) != access.path();
  };
  accesses.erase(std::remove_if(accesses.begin(), accesses.end(), is_there), accesses.end());
  const std::string object = OutputOf(process, compile);
  return std::ranges::none_of(
      move.moved(), [&](const auto& folder) { return MentionsFolder(object, folder.first); });
}

}  // namespace

std::optional<ProcessResult> CompileWithHeader(const Action& compile, const Action& make,
                                               const ActionResult& header,
                                               const Requester& requester, Executor& executor,
                                               const Blobs& blobs, const CommandSlot& slot) {
  const auto translations =
      TranslatePlainly(make, [&](const Action& action) -> Result<ActionResult> {
        if (auto stored = executor.cache().Lookup(action, requester)) return *std::move(stored);
        return Fail(Code::kNotCached, action.label);
      });
  if (!translations || !TryHeader(make, header, *translations, slot.probe, blobs))
    return std::nullopt;

  // The header may have been made in another environment, and names its files by their paths there.
  const PathMap made_in(header.run.builder_roots());
  const PathMove move(made_in, make.paths);
  Action with_header = WithHeader(compile, make, header.run.output());
  if (!MapFoldersOfHeader(with_header, made_in)) return std::nullopt;

  std::optional<Result<ProcessResult>> compiled;
  Proof proof;
  std::atomic<bool> refuted = false;
  std::atomic<int> next = 0;
  RunInParallel(executor.tasks(), 2, [&] {
    for (int task = 0; (task = next++) < 2;) {
      if (task == 1) {
        compiled.emplace(slot.run(with_header, "", [&] { return refuted.load(); }));
      } else if (!Prove(compile, make, header, blobs, slot, proof)) {
        refuted = true;
      }
    }
  });

  // The header's inputs may have been edited since the first look.
  Requester now = requester;
  now.since = SteadyClock::now();
  const bool still_fits = executor.cache().Adopt(header.run, make.paths, now).has_value();
  const auto plainly = [&](std::string_view what) {
    spdlog::info("{}: {} plainly, since a precompiled header could change {}", requester.op,
                 Printable(compile.label), what);
    return std::nullopt;
  };
  const std::optional<ProcessResult>& plain = proof.plain_run;
  if (refuted || !plain) return plainly("it");
  if (!compiled || !Succeeded(*compiled) || !still_fits) {
    return std::nullopt;
  }
  ProcessResult process = **std::move(compiled);
  const std::string printed = move(process.log);
  std::optional<std::string> log =
      PlainLog({header.run.log(), printed, plain->log}, proof.plain, proof.header, make.tool);
  if (!log || (HoldsBackErrors(compile) && !log->empty())) return plainly("its warnings");
  // g++ quotes a line from the file at the header's path, which may be gone or changed.
  if (printed != process.log && !log->empty()) return plainly("the lines that its warnings quote");
  if (!DropOtherEnvironment(move, compile, process)) return plainly("its paths");
  process.log = *std::move(log);
  records::RunnerReport& report = process.report;
  const records::RunnerReport& read_plainly = plain->report;
  report.mutable_accesses()->MergeFrom(read_plainly.accesses());
  if (!read_plainly.changed().empty()) report.set_changed(read_plainly.changed());
  if (!read_plainly.untracked().empty()) report.set_untracked(read_plainly.untracked());
  // The compiler leaves the precompiled header's files out of a dependency file.
  for (size_t i = 1; i < compile.outputs.size(); ++i) {
    if (rename(Absolute(compile.outputs[i], plain->scratch.folder()).c_str(),
               Absolute(compile.outputs[i], process.scratch.folder()).c_str()) != 0) {
      return std::nullopt;
    }
  }
  return process;
}

}  // namespace opkiln
