#include "daemon/runner/recorder.h"

#include "client/support/fd.h"
#include "client/support/files.h"
#include "client/support/text.h"

namespace opkiln {
namespace {

records::Use UseOf(Touch touch) {
  switch (touch) {
    case Touch::kStat:
      return records::USE_STAT;
    case Touch::kLink:
      return records::USE_LINK;
    case Touch::kList:
      return records::USE_LIST;
    default:
      return records::USE_READ;
  }
}

}  // namespace

// NOLINTBEGIN(misc-no-recursion): an interpreter may be a script too. Each is noted once.
void Recorder::Before(Touch touch, std::string_view path) {
  if (touch == Touch::kIgnore || IsIrrelevant(path, scratch_)) return;
  const std::string clean = Absolute(path, "/");
  if (!written_.contains(clean)) Note(touch, clean, IdentityBefore(touch, clean.c_str(), fstatat));
}

void Recorder::Note(Touch touch, const std::string& path, const FileIdentity& identity) {
  if (path.starts_with("/proc/")) return MarkUntracked("it reached files through " + path);
  if (touch == Touch::kWrite) {
    const auto read = inputs_.find({path, records::USE_READ});
    if (read != inputs_.end() && read->second.is_file()) {
      MarkUntracked("it read and then changed " + path);
    }
    written_.insert(path);
    return;
  }
  const records::Use use = UseOf(touch);
  const auto input = inputs_.try_emplace({path, use}, identity).first;
  const bool contents_count =
      use == records::USE_READ ? identity.is_file() : use == records::USE_LIST;
  if (contents_count ? input->second != identity : input->second.mode != identity.mode) {
    changed_ = path;
  }
  if (touch == Touch::kRun && identity.is_file() && run_.insert(path).second) NoteInterpreter(path);
}

// The kernel opens a script's interpreter by itself, in no call that is traced.
void Recorder::NoteInterpreter(const std::string& program) {
  std::array<char, 256> head{};
  const Fd file(open(program.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file || read(file.get(), head.data(), head.size() - 1) < 0) return;
  const std::string_view text = head.data();
  if (!text.starts_with("#!")) return;
  const auto words = Split(After(text, "#!"), " \t");
  if (!words.empty() && words[0].starts_with('/')) Before(Touch::kRun, words[0]);
}
// NOLINTEND(misc-no-recursion)

void Recorder::Replay(std::string_view log) {
  // The runner's own exec is not in the log.
  int64_t unannounced = 1;
  while (log.size() >= sizeof(LoggedCall)) {
    LoggedCall call;
    std::memcpy(&call, log.data(), sizeof(call));
    log.remove_prefix(sizeof(call));
    if (call.path_size > log.size()) break;
    const std::string_view text = log.substr(0, call.path_size);
    log.remove_prefix(call.path_size);
    if (call.touch == Touch::kExecs) {
      unannounced += call.identity.size > 0 ? 1 : -1;
    } else if (call.touch == Touch::kUntracked) {
      MarkUntracked(text);
    } else if (const std::string path = Absolute(text, "/"); !written_.contains(path)) {
      Note(call.touch, path, call.identity);
    }
  }
  if (unannounced != 0 || !log.empty()) {
    MarkUntracked(
        "ptrace is not allowed here, and one of its programs is statically linked or ran without "
        "LD_PRELOAD");
  }
}

void Recorder::MarkUntracked(std::string_view reason) {
  if (untracked_.empty()) untracked_ = reason;
}

void Recorder::Fill(records::RunnerReport& report) const {
  for (const auto& [input, identity] : inputs_) {
    const auto& [path, use] = input;
    if (written_.contains(path)) continue;
    if (use == records::USE_STAT && inputs_.contains({path, records::USE_READ})) continue;
    records::Access& access = *report.add_accesses();
    access.set_path(path);
    access.set_use(use);
    access.set_identity(std::string(identity.bytes()));
  }
  if (!written_.contains(changed_)) report.set_changed(changed_);
  report.set_untracked(untracked_);
}

}  // namespace opkiln
