#include "daemon/frontend/diagnostics.h"

#include <fmt/core.h>

#include "daemon/base/bounded_log.h"
#include "daemon/probe/compiler.h"
#include "daemon/toolchain/packages.h"

namespace opkiln {
namespace {

constexpr size_t kMaxShownBytes = 32768;

// gcc: "fatal error: x.h: No such file or directory".
// clang: "fatal error: 'x.h' file not found".
std::string_view MissingHeader(std::string_view diagnostic) {
  const std::string_view text = After(diagnostic, "fatal error: ");
  if (text.ends_with(": No such file or directory")) return text.substr(0, text.rfind(':'));
  if (text.starts_with('\'') && text.ends_with("' file not found"))
    return text.substr(1, text.rfind('\'') - 1);
  return {};
}

Strings IncludePath(const Action& action, const ResolvedOp& resolved) {
  Strings args;
  for (const Arg& arg : action.argv) args.push_back(arg.in_scratch() ? "" : arg.text);
  const Options options = ParseOptions(args, Dialect::kGnu).value_or(Options());
  Strings folders = ValuesOf(options, Meaning::kIncludeDir);
  Append(folders, ValuesOf(options, Meaning::kSystemIncludeDir));
  // This drops the empty folder that stands for conda's, which the op itself does not name.
  if (resolved.conda_include_dir.empty() && !action.paths.empty() && !folders.empty())
    folders.pop_back();
  Append(folders, resolved.cxx.include_dirs);
  return folders;
}

}  // namespace

std::string ExplainFailure(const Action& action, const ResolvedOp& resolved, std::string_view log,
                           const std::string& log_path) {
  const std::string first = FirstDiagnostic(log);
  std::string message = log.empty() ? action.label + " failed, and " + first : first;
  message += "\nFull log: " + log_path;
  if (const std::string_view header = MissingHeader(first); !header.empty()) {
    message += fmt::format("\nCannot find the header {}. {}. Searched:\n  {}", header,
                           HowToGetHeader(header), Join(IncludePath(action, resolved), "\n  "));
  }
  if (Trim(log) != first && !log.empty()) {
    message +=
        fmt::format("\n\nOutput of {}:\n{}", action.label, Trim(Excerpt(log, kMaxShownBytes)));
  }
  return message;
}

}  // namespace opkiln
