#include "daemon/entries/entry_name.h"

#include <fmt/core.h>

#include "common/base/entry_names.h"
#include "common/base/text.h"

namespace opkiln {
namespace {

constexpr size_t kMaxGroupBytes = 32;
constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxKeyBytes = 4096;

}  // namespace

Result<EntryName> EntryName::From(const v1::EntryKey& message, const std::string& cpu) {
  const std::string& name = message.name();
  const std::string_view group = GroupOf(name);
  if (group.size() < 2 || group.size() > kMaxGroupBytes + 1 || group == name ||
      group.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != group.size() - 1 ||
      name.size() > kMaxNameBytes || Printable(name) != name ||
      name.find_first_of("\t\n") != std::string::npos) {
    return Fail(Code::kInvalid,
                fmt::format("an entry's name must be GROUP/NAME, with at most {} printable bytes. "
                            "GROUP is 1 to {} lowercase letters, digits or hyphens",
                            kMaxNameBytes, kMaxGroupBytes));
  }
  if (message.key().empty() || message.key().contains('\0') ||
      message.key().size() > kMaxKeyBytes || message.scope().size() > kMaxKeyBytes) {
    return Fail(Code::kInvalid,
                fmt::format("{} needs a key without NUL, and its key and scope may each have {} "
                            "bytes; pass a digest of a longer one",
                            name, kMaxKeyBytes));
  }
  EntryName parsed{.name = name, .cpu = message.for_this_cpu() ? cpu : ""};
  parsed.id = Hasher()
                  .Field("entry", group)
                  .Field("key", message.key())
                  .Field("scope", message.scope())
                  .Field("cpu", parsed.cpu)
                  .Finish();
  return parsed;
}

}  // namespace opkiln
