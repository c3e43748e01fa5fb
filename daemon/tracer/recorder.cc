#include "daemon/tracer/recorder.h"

#include <elf.h>

#include <filesystem>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "common/base/text.h"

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

PlainReason PlainReasonOf(std::string_view reason_to_stop) {
  if (reason_to_stop == kOpensStream) return PlainReason::kStream;
  return reason_to_stop == kAddsToFile ? PlainReason::kSideEffect : PlainReason::kUntraced;
}

// Whether `head`, the start of a file, is that of an ELF program without a dynamic loader.
bool IsStaticElf(std::string_view head) {
  Elf64_Ehdr file{};
  head.copy(reinterpret_cast<char*>(&file), sizeof(file));
  for (size_t i = 0; i < file.e_phnum && file.e_phoff < head.size(); ++i) {
    Elf64_Phdr segment{};
    head.copy(reinterpret_cast<char*>(&segment), sizeof(segment),
              std::min(head.size(), file.e_phoff + (i * sizeof(segment))));
    if (segment.p_type == PT_INTERP) return false;
  }
  return head.starts_with(ELFMAG);
}

}  // namespace

// NOLINTBEGIN(misc-no-recursion): an interpreter may be a script too. Each is noted once.
void Recorder::Before(Touch touch, std::string_view path, bool by_compiler) {
  if (touch == Touch::kIgnore || IsIrrelevant(path, scratch_)) return;
  const std::string clean = Absolute(path, "/");
  if (!written_.contains(clean))
    Note(touch, clean, IdentityBefore(touch, clean.c_str(), fstatat), by_compiler);
}

void Recorder::Note(Touch touch, const std::string& path, const FileIdentity& identity,
                    bool by_compiler) {
  if (path.starts_with("/proc/")) return MarkUntracked("it reached files through " + path);
  if (touch == Touch::kAppend || touch == Touch::kUpdate) appended_.insert(path);
  if (touch == Touch::kAppend) return;
  if (touch == Touch::kWrite) {
    const auto read = inputs_.find({path, records::USE_READ});
    if (read != inputs_.end() && read->second.is_file()) {
      MarkUntracked("it read and then changed " + path);
    }
    written_.insert(path);
    return;
  }
  const records::Use use = UseOf(touch);
  // Tools resolve the path of their output, and so stat each folder above it.
  if (use != records::USE_LIST && IsWithin(scratch_, path)) return;
  if (use == records::USE_READ && !by_compiler) read_by_others_.insert(path);
  const auto input = inputs_.try_emplace({path, use}, identity).first;
  const bool contents_count =
      use == records::USE_READ ? identity.is_file() : use == records::USE_LIST;
  if (contents_count ? input->second != identity : input->second.mode != identity.mode) {
    changed_ = path;
  }
  if (touch == Touch::kRun && identity.is_file() && run_.insert(path).second) NoteInterpreter(path);
}

// Records a script's interpreter, which the kernel opens without any traced call.
void Recorder::NoteInterpreter(const std::string& program) {
  std::array<char, 4096> buffer{};
  const Fd file(open(program.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const ssize_t size = file ? read(file.get(), buffer.data(), buffer.size()) : 0;
  const std::string_view head(buffer.data(), std::max<ssize_t>(size, 0));
  if (IsStaticElf(head)) static_program_ = program;
  if (!head.starts_with("#!")) return;
  const auto words = Split(After(head, "#!"), " \t");
  if (!words.empty() && words[0].starts_with('/')) Before(Touch::kRun, words[0]);
}
// NOLINTEND(misc-no-recursion)

Recorder::Program Recorder::ProgramOf(pid_t process) {
  const auto [known, is_new] = programs_.try_emplace(process);
  if (!is_new) return known->second;
  std::error_code ignored;
  const std::string path =
      std::filesystem::read_symlink("/proc/" + std::to_string(process) + "/exe", ignored);
  const bool is_tool =
      IsCompilerDriver(path) || IsProgramNamed(path, {"objcopy", "lto-wrapper", "mold"});
  return known->second = IsCompilerProper(path) ? Program::kCompilerProper
                         : is_tool              ? Program::kOtherTool
                                                : Program::kUnknown;
}

bool Recorder::ReadSharedLog() {
  return shared_log_ == nullptr ||
         shared_log_->Read(shared_log_read_, [&](const LoggedCall& call, std::string_view path) {
           if (!IsIrrelevant(path, scratch_))
             Note(call.touch, Absolute(path, "/"), call.identity, call.by_compiler != 0);
         });
}

std::string Recorder::BeforeCallOf(pid_t process, Touch touch, Change change,
                                   std::string_view path) {
  const Program program = ProgramOf(process);
  const bool is_relevant = touch != Touch::kIgnore && !IsIrrelevant(path, scratch_);
  if (is_relevant && change != Change::kNone && shared_log_ != nullptr) shared_log_->Close();
  ReadSharedLog();
  if (for_launcher_ && is_relevant && !path.starts_with("/proc/")) {
    const std::string clean = Absolute(path, "/");
    const bool is_on_folder = change == Change::kMakeFolder || change == Change::kRemoveFolder;
    if (change != Change::kNone && !is_on_folder && BaseName(path) != BaseName(clean))
      MarkUntracked(std::string(path) + " names a folder", PlainReason::kOutput);
    // Such a call succeeds only because the path is absent, and a script may go by that.
    if (change == Change::kCreateNew && program == Program::kUnknown &&
        !redirects_.IsClaimed(clean)) {
      Before(Touch::kLink, clean);
      examined_by_unknown_.insert(clean);
    }
    if (std::string stand_in = Redirect(program, touch, change, clean);
        stopped_ || !stand_in.empty())
      return stand_in;
    // The call will change nothing, and its result depends on what is there.
    if (change != Change::kNone) touch = Touch::kStat;
    if (program == Program::kUnknown) examined_by_unknown_.insert(clean);
  }
  const auto has_descriptor = [&](std::string_view number) {
    return access(Absolute(number, "/proc/" + std::to_string(process) + "/fd").c_str(), F_OK) == 0;
  };
  const std::string_view reason =
      for_launcher_ ? ReasonToStop(touch, path, scratch_, has_descriptor) : "";
  if (reason.empty()) {
    Before(touch, path, program == Program::kCompilerProper);
  } else {
    MarkUntracked(std::string(reason) + ": " + std::string(path), PlainReasonOf(reason));
  }
  return "";
}

std::string Recorder::Redirect(Program program, Touch touch, Change change,
                               const std::string& path) {
  const Result<std::string> stand_in = redirects_.Route(path, change);
  if (!stand_in) {
    const PlainCause cause = PlainCause::Of(stand_in.error().message);
    MarkUntracked(cause.detail, cause.reason);
  } else if (stand_in->empty() && touch != Touch::kLink && redirects_.LeadsToClaim(path)) {
    MarkUntracked("it uses " + path + ", a link to a file that it writes",
                  PlainReason::kSideEffect);
  } else if (touch == Touch::kList && redirects_.HasClaimIn(path)) {
    MarkUntracked("it lists " + path + ", where it writes", PlainReason::kSideEffect);
  } else if (!stand_in->empty() && touch == Touch::kRun) {
    MarkUntracked("it runs " + path + ", which it wrote", PlainReason::kSideEffect);
  } else if (!stand_in->empty() && change == Change::kSetMode && program == Program::kUnknown) {
    // The launcher applies its caller's umask to each mode, as a linker does and chmod does not.
    MarkUntracked("it sets the mode of " + path, PlainReason::kSideEffect);
  }
  return stand_in.value_or("");
}

bool Recorder::CheckMoveFrom(const std::string& path) {
  if (!for_launcher_) return true;
  const std::string stand_in = redirects_.Route(Absolute(path, "/"), Change::kNone).value_or("");
  struct stat info{};
  const bool exists = lstat((stand_in.empty() ? path : stand_in).c_str(), &info) == 0;
  if (exists && S_ISREG(info.st_mode) && (!stand_in.empty() || IsWithin(path, scratch_)))
    return true;
  MarkUntracked("it moves or links " + path + ", which it did not write", PlainReason::kSideEffect);
  return false;
}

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
    } else if (call.touch == Touch::kUntracked || call.touch == Touch::kStopped) {
      MarkUntracked(text, PlainReasonOf(text));
    } else if (const std::string path = Absolute(text, "/"); !written_.contains(path)) {
      Note(call.touch, path, call.identity, call.by_compiler != 0);
    }
  }
  if (!static_program_.empty()) {
    MarkUntracked("ptrace is not allowed here, and " + static_program_ + " is statically linked");
  } else if (unannounced != 0 || !log.empty()) {
    MarkUntracked("ptrace is not allowed here, and one of its programs ran without LD_PRELOAD");
  }
}

void Recorder::MarkUntracked(std::string_view detail, PlainReason reason) {
  stopped_ = for_launcher_;
  if (!untracked_.empty()) return;
  untracked_ = detail;
  plain_reason_ = reason;
}

void Recorder::Fill(records::RunnerReport& report) {
  if (!ReadSharedLog()) MarkUntracked("one of its programs was killed during a file call");
  std::set<std::string> examined_outputs;
  for (const auto& [input, identity] : inputs_) {
    const auto& [path, use] = input;
    if (redirects_.IsClaimed(path)) {
      if (use == records::USE_READ && identity.is_file())
        MarkUntracked("it read and then changed " + path, PlainReason::kSideEffect);
      examined_outputs.insert(path);
      // Compilers and linkers look at an earlier output only to replace it. A script may decide by
      // what it finds, and so may a driver that cleans up after a failure.
      if (use != records::USE_READ && report.exit_code() == 0 &&
          !examined_by_unknown_.contains(path))
        continue;
    }
    if (use == records::USE_STAT && inputs_.contains({path, records::USE_READ})) continue;
    records::Access& access = *report.add_accesses();
    access.set_path(path);
    access.set_use(use);
    access.set_opener(run_.contains(path)              ? records::OPENER_KERNEL
                      : read_by_others_.contains(path) ? records::OPENER_OTHER
                                                       : records::OPENER_COMPILER);
    access.set_identity(std::string(identity.bytes()));
  }
  for (const std::set<std::string>* paths : {&appended_, &written_}) {
    for (const std::string& path : *paths) {
      if (access(path.c_str(), F_OK) == 0) report.set_wrote(path);
    }
  }
  redirects_.Fill(report, examined_outputs);
  report.set_stopped(stopped_);
  report.set_plain_reason(static_cast<uint32_t>(plain_reason_));
  report.set_changed(changed_);
  report.set_untracked(untracked_);
}

}  // namespace opkiln
