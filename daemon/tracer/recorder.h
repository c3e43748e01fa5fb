#ifndef OPKILN_DAEMON_TRACER_RECORDER_H_
#define OPKILN_DAEMON_TRACER_RECORDER_H_

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "daemon/tracer/file_calls.h"
#include "daemon/tracer/redirects.h"
#include "daemon/tracer/shared_log.h"
#include "records.pb.h"

namespace opkiln {

// Reduces a command's file calls to its inputs. The tracer and the preloaded
// library both feed it.
class Recorder {
 public:
  // `shared_log` may be null.
  explicit Recorder(std::string scratch, bool for_launcher = false, SharedLog* shared_log = nullptr)
      : scratch_(std::move(scratch)),
        for_launcher_(for_launcher),
        shared_log_(shared_log),
        redirects_(scratch_) {}

  // Records a file call that is about to happen. `path` is absolute.
  void Before(Touch touch, std::string_view path, bool by_compiler = false);
  // Like Before(), for a call that `process` makes. If stopped() is true afterwards, the process
  // must not be resumed. Returns the stand-in that the call has to use, or an empty string.
  std::string BeforeCallOf(pid_t process, Touch touch, Change change, std::string_view path);
  // Whether a rename or a link from this path can be followed. If not, the command is stopped.
  bool CheckMoveFrom(const std::string& path);
  // Call this when the process has exited or has exec'd another program.
  void Forget(pid_t process) { programs_.erase(process); }
  bool stopped() const { return stopped_; }
  // Records the calls in the preloaded library's log.
  void Replay(std::string_view log);

  // This also stops a launcher call, which will be run again plainly.
  void MarkUntracked(std::string_view detail, PlainReason reason = PlainReason::kUntraced);

  // Call this once, when the command has ended and the report has its exit code.
  void Fill(records::RunnerReport& report);

 private:
  enum class Program : uint8_t { kCompilerProper, kOtherTool, kUnknown };

  Program ProgramOf(pid_t process);
  // Returns false if the log ends in a record that is not complete.
  bool ReadSharedLog();
  std::string Redirect(Program program, Touch touch, Change change, const std::string& path);
  void Note(Touch touch, const std::string& path, const FileIdentity& identity, bool by_compiler);
  void NoteInterpreter(const std::string& program);

  const std::string scratch_;
  const bool for_launcher_;
  SharedLog* const shared_log_;
  uint64_t shared_log_read_ = 0;
  Redirects redirects_;
  bool stopped_ = false;
  std::set<std::string> appended_;
  std::map<std::pair<std::string, records::Use>, FileIdentity> inputs_;
  std::set<std::string> written_;
  std::set<std::string> run_;
  std::set<std::string> read_by_others_;  // Files read by a program that is not IsCompilerProper().
  std::set<std::string> examined_by_unknown_;  // Paths that a Program::kUnknown looked at.
  std::map<pid_t, Program> programs_;
  std::string static_program_;  // A statically linked program that ran, and so ignored LD_PRELOAD.
  std::string changed_;
  std::string untracked_;
  PlainReason plain_reason_ = PlainReason::kUntraced;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TRACER_RECORDER_H_
