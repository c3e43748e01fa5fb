#include "daemon/paths/generated_folder.h"

#include <optional>

#include "common/base/files.h"
#include "common/base/text.h"
#include "daemon/inputs/disk.h"
#include "daemon/paths/folders.h"

namespace opkiln {
namespace {

// Whether the name ends in a UUID, with or without its dashes, or in DeepGEMM's three numbers.
bool EndsInRandomDigits(std::string_view name) {
  std::string sizes;
  for (const std::string_view part : Split(name, "-_."))
    sizes += IsHex(part, part.size()) ? " " + std::to_string(part.size()) : " -";
  return sizes.ends_with(" 32") || sizes.ends_with(" 8 4 4 4 12") || sizes.ends_with(" 8 8 8");
}

// Whether Python's tempfile or mktemp made the folder. People choose such names too, as in
// "tmp_results", but those two also close the folder to other users.
bool IsOfTempfile(std::string_view folder) {
  const std::string_view name = BaseName(folder);
  return (IsTemporaryName(name, "tmp") || (name.starts_with("tmp.") && name.size() == 14)) &&
         (Look(std::string(folder)).identity.mode & 0777) == 0700;
}

}  // namespace

std::string GeneratedFolderOf(std::string_view source, std::string_view directory) {
  for (const std::string_view folder : {DirName(source), directory}) {
    const std::optional<KnownFolder> known = KnownFolderOf(folder);
    if (!folder.contains("/../") && (!known || known->kind == RootKind::kSitePackages) &&
        (EndsInRandomDigits(BaseName(folder)) || IsOfTempfile(folder)))
      return std::string(folder);
  }
  return "";
}

}  // namespace opkiln
