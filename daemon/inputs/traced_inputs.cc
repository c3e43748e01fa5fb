#include "daemon/inputs/traced_inputs.h"

#include <algorithm>

#include "common/base/files.h"
#include "daemon/inputs/environment_use.h"
#include "daemon/inputs/twin_headers.h"

namespace opkiln {
namespace {

bool IsWhatWasSeen(const FileTree::Observation& now, const FileIdentity& then) {
  const records::Use use = now.entry.use();
  if ((ReadsContents(use) && then.is_file()) || (use == records::USE_LIST && then.is_folder()) ||
      then.is_link()) {
    return now.identity == then && !now.entry.content().empty();
  }
  return now.identity.mode == then.mode;
}

}  // namespace

TracedInputs RecordInputs(const records::RunnerReport& report, const Environment& environment,
                          CommandKind kind, Inputs& inputs) {
  TracedInputs traced{.changed = report.changed(), .untracked = report.untracked()};
  Strings search_folders = PathList(environment, "PATH");
  Append(search_folders, PathList(environment, "LD_LIBRARY_PATH"));

  std::vector<RecordingFileSystem::PathUse> uses;
  std::vector<FileIdentity> identities;
  std::vector<records::Opener> openers;
  for (const records::Access& access : report.accesses()) {
    const std::string& path = access.path();
    const auto identity = FileIdentity::FromBytes(access.identity());
    records::Use use = access.use();
    // The files found in a search folder are inputs. The folder's existence is not, since a job may
    // add a folder of its own to PATH.
    if (identity.is_folder() && use == records::USE_STAT &&
        std::ranges::contains(search_folders, path))
      continue;
    if (kind == CommandKind::kPython) {
      if (path.contains("/__pycache__/")) continue;
      if (use == records::USE_STAT && path.ends_with(".py")) use = records::USE_READ;
      if (use == records::USE_READ && BaseName(path).contains(".so")) use = records::USE_STAT;
    }
    if (use == records::USE_READ && identity.exists() && !identity.is_file() &&
        !identity.is_folder()) {
      traced.untracked = "it read " + path + ", which is not a regular file";
    }
    uses.emplace_back(path, use);
    identities.push_back(identity);
    openers.push_back(access.opener());
  }

  RecordingFileSystem fs(inputs);
  const std::vector<FileTree::Observation> seen = fs.RecordAll(uses);
  for (size_t i = 0; i < seen.size() && traced.changed.empty(); ++i) {
    if (!IsWhatWasSeen(seen[i], identities[i])) traced.changed = uses[i].first;
  }
  if (kind == CommandKind::kCompiler) {
    for (const records::Entry& twins : FindTwins(seen)) {
      if (fs.Record(twins.path(), twins.use()).content() != twins.content())
        traced.changed = Split(twins.path(), kTwinSeparator)[0];
    }
  }
  // opkiln's own scripts inherit no variables.
  for (size_t i = 0; i < seen.size() && kind != CommandKind::kPython; ++i)
    AddIfTool(seen[i].entry, openers[i], /*with_libraries=*/kind != CommandKind::kLink,
              traced.environment);
  traced.manifest = fs.StoreManifest();
  traced.searches = FindSearches(report, environment, fs);
  return traced;
}

}  // namespace opkiln
