#include "daemon/history/reasons.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "common/base/files.h"
#include "daemon/action/run.h"
#include "daemon/base/utf8.h"

namespace opkiln {
namespace {

constexpr size_t kMaxShown = 12;
constexpr size_t kMaxCompared = 4;

using Changes = std::set<std::pair<Reason, std::string>>;

Reason ReasonOfInput(const records::Entry& entry, const Evidence& command) {
  if (entry.path() == command.source) return Reason::kSource;
  const std::string_view name = BaseName(entry.path());
  const bool library = name.starts_with("lib") && (name.contains(".so") || name.ends_with(".a"));
  if (command.is_link && (library || entry.kind() != records::KIND_PROGRAM))
    return Reason::kLibrary;
  const bool header = name.contains(".h") || name.contains(".cu") || name.contains(".in");
  return library || name == "specs" || (entry.kind() == records::KIND_PROGRAM && !header)
             ? Reason::kToolchain
             : Reason::kHeader;
}

std::string DescribeChange(const records::Entry& entry) {
  if (entry.use() != records::USE_TWINS) return entry.path() + " changed";
  return "the times or links of the equal headers " +
         Replaced(entry.path(), kTwinSeparator, " and ") + " changed";
}

// Moves the paths of an earlier build to the folder where the op is now. The op's root is what
// remains of the two sources' paths without the end that they share.
PathMove MoveBetween(std::string_view from, std::string_view to) {
  PathMap from_root;
  PathMap to_root;
  while (from != to && from.size() > 1 && to.size() > 1 && BaseName(from) == BaseName(to)) {
    from = DirName(from);
    to = DirName(to);
    if (from.size() <= 1 || to.size() <= 1) break;
    from_root.Add("op", std::string(from));
    to_root.Add("op", std::string(to));
  }
  return {from_root, to_root};
}

void CompareVariables(const records::EnvironmentUse& before, const records::EnvironmentUse& now,
                      Changes& changes) {
  std::map<std::string, std::array<std::string, 2>> digests;
  for (const records::Variable& variable : before.variables())
    digests[variable.name()][0] = variable.digest();
  for (const records::Variable& variable : now.variables())
    digests[variable.name()][1] = variable.digest();
  for (const auto& [name, digest] : digests) {
    if (digest[0] == digest[1]) continue;
    changes.emplace(Reason::kEnvironment, name + (digest[0].empty()   ? " was set"
                                                  : digest[1].empty() ? " was unset"
                                                                      : " changed"));
  }
  if (!before.cpu().empty() && !now.cpu().empty() && before.cpu() != now.cpu())
    changes.emplace(Reason::kCpu, "native means another CPU here");
}

std::optional<Changes> CompareInputs(const records::Run& before, const Evidence& command,
                                     Index& index, const PathMove& move) {
  const auto old_inputs = index.Get<records::Manifest>(before.manifest());
  const auto new_inputs = index.Get<records::Manifest>(command.run.manifest());
  if (!old_inputs || !new_inputs) return std::nullopt;
  std::multimap<std::string, const records::Entry*> now;
  for (const records::Entry& entry : new_inputs->entries()) now.emplace(entry.path(), &entry);
  Changes changes;
  for (const records::Entry& entry : old_inputs->entries()) {
    if (move.IsOnTheWay(entry)) continue;
    const records::Entry was = move(entry);
    // An absent path is cut after its first missing name.
    auto [it, end] = now.equal_range(was.path());
    if (was.kind() == records::KIND_ABSENT && it == end)
      std::tie(it, end) =
          std::pair(now.lower_bound(was.path() + "/"), now.lower_bound(was.path() + "0"));
    for (; it != end; ++it) {
      const records::Entry& is = *it->second;
      const bool absent = is.kind() == records::KIND_ABSENT;
      if (absent != (was.kind() == records::KIND_ABSENT)) {
        changes.emplace(ReasonOfInput(absent ? was : is, command),
                        is.path() + (absent ? " is gone" : " appeared"));
      } else if (!absent && is.use() == was.use() && !HaveSameRealPath(is, was)) {
        changes.emplace(
            ReasonOfInput(is, command),
            is.path() + " now leads to " + (is.real_path().empty() ? "itself" : is.real_path()));
      } else if (!absent && is.use() == was.use() &&
                 (is.content() != was.content() || is.kind() != was.kind())) {
        changes.emplace(ReasonOfInput(is, command), DescribeChange(is));
      }
    }
  }
  if (before.has_terminal() && command.run.has_terminal() &&
      before.terminal() != command.run.terminal())
    changes.emplace(Reason::kEnvironment,
                    "its messages go to another kind of terminal, or to none");
  if (before.has_environment())
    CompareVariables(before.environment(), command.run.environment(), changes);
  for (const records::Search& was : before.searches()) {
    for (const records::Search& is : command.run.searches()) {
      if (is.variable() != was.variable() || is.name() != was.name() ||
          std::ranges::equal(is.matches(), was.matches(), {}, {},
                             [&](auto& match) { return move.Real(match); }))
        continue;
      changes.emplace(Reason::kToolchain,
                      is.variable() + " now leads to " +
                          (is.matches().empty() ? "no " + is.name() : is.matches(0)));
    }
  }
  return changes;
}

Reason ReasonOfField(std::string_view tag, std::string_view value, bool is_program) {
  // A keyed entry's fields are tagged with their reasons.
  if (const auto* named = std::ranges::find(kReasonNames, tag); named != kReasonNames.end())
    return static_cast<Reason>(named - kReasonNames.begin());
  if (tag == "hardware") return Reason::kCpu;
  if (tag.starts_with("variable ")) return Reason::kEnvironment;
  if (tag.starts_with("file ") || tag.starts_with("object ") || tag == "scratch argument")
    return Reason::kSource;
  if (value.starts_with("-gencode") || value.starts_with("--offload-arch")) return Reason::kGpu;
  return is_program ? Reason::kToolchain : tag == "directory" ? Reason::kPath : Reason::kFlags;
}

Changes CompareFields(v1::CommandReport before, const v1::CommandReport& now) {
  const PathMove move = MoveBetween(before.source(), now.source());
  for (std::string& field : *before.mutable_fields()) field = move(field);
  std::map<Reason, std::array<Strings, 2>> differing;
  const std::array<const v1::CommandReport*, 2> sides = {&before, &now};
  for (const size_t side : {0, 1}) {
    std::multiset<std::string> others(sides[1 - side]->fields().begin(),
                                      sides[1 - side]->fields().end());
    for (const std::string& field : sides[side]->fields()) {
      if (others.extract(field)) continue;
      const std::string tag = field.substr(0, field.find('\t'));
      if (tag == "root") continue;  // A changed root also shows in an argument.
      std::string value = field.substr(tag.size() + 1);
      Reason reason = ReasonOfField(
          tag, value, sides[side]->fields_size() > 2 && field == sides[side]->fields(2));
      if (tag.starts_with("variable ")) value = tag.substr(tag.find(' ') + 1) + "=" + value;
      if (reason == Reason::kCpu) value = value.substr(0, value.find(' ', value.find(' ') + 1));
      if (reason == Reason::kSource && tag.contains(' ') && tag != "scratch argument")
        value = tag.substr(tag.find(' ') + 1);
      differing[reason][side].push_back(value);
    }
  }
  Changes changes;
  for (const auto& [reason, values] : differing) {
    const std::string was = Join(values[0], " ");
    const std::string is = Join(values[1], " ");
    changes.emplace(reason,
                    was == is ? is + (reason == Reason::kCpu ? " with other features" : " changed")
                    : was.empty() ? is + " was added"
                    : is.empty()  ? was + " was removed"
                                  : is + " in place of " + was);
  }
  if (changes.empty() && !std::ranges::equal(before.fields(), now.fields()))
    changes.emplace(Reason::kFlags, "the flags are in another order");
  // Without roots, the folder is in the key.
  const auto is_root = [](const std::string& field) { return field.starts_with("root\t"); };
  if (!move.empty() && std::ranges::none_of(now.fields(), is_root))
    changes.emplace(Reason::kPath,
                    move.moved()[0].second + " in place of " + move.moved()[0].first);
  return changes;
}

bool KeepNearer(std::optional<Changes>& nearest, std::optional<Changes> other) {
  const bool nearer = other && (!nearest || other->size() < nearest->size());
  if (nearer) nearest = std::move(other);
  return nearer;
}

Changes ExplainCommand(const std::string& op, const v1::CommandReport& now, const Evidence& command,
                       const std::vector<v1::BuildReport>& earlier, Index& index) {
  if (!command.untracked.empty())
    return {{Reason::kUntracked, "it is never kept, since " + command.untracked}};
  const v1::CommandReport* last = nullptr;
  const v1::CommandReport* most_alike = nullptr;
  std::optional<Changes> by_fields;
  for (const v1::BuildReport& build : earlier) {
    for (const v1::CommandReport& before : build.commands()) {
      if (before.label() != now.label()) continue;
      if (last == nullptr) last = &before;
      if (KeepNearer(by_fields, CompareFields(before, now))) most_alike = &before;
    }
  }
  if (last != nullptr && last->exit_code() != 0 && last->manifest() == now.manifest() &&
      CompareFields(*last, now).empty()) {
    return {{Reason::kRetry, now.label() + " failed the last time, and a failure is not kept"}};
  }
  // Where the same command has run before, it is the files or the variables that differ.
  std::optional<Changes> nearest;
  const PathMap paths(command.run.roots());
  // The command is compared with its runs in the same folders. If there is none, it is compared
  // with the op's newest runs in other folders.
  std::vector<const records::Run*> runs;
  for (const records::Run& run : command.earlier) {
    if (PathMap(run.roots()) == paths) runs.push_back(&run);
  }
  const bool is_new_here = runs.empty();
  for (const records::Run& run : command.earlier) {
    if (is_new_here && BaseName(run.op()) == BaseName(op) && runs.size() < kMaxCompared)
      runs.push_back(&run);
  }
  for (const records::Run* run : runs) {
    auto changes = CompareInputs(*run, command, index, {PathMap(run->roots()), paths});
    if (const std::string pinned = PinnedElsewhere(*run, paths); changes && !pinned.empty())
      changes->emplace(Reason::kPath, pinned);
    KeepNearer(nearest, std::move(changes));
  }
  if (!nearest && by_fields && most_alike != nullptr) {
    records::Run run;
    run.set_manifest(most_alike->manifest());
    nearest = CompareInputs(run, command, index, MoveBetween(most_alike->source(), now.source()))
                  .value_or(Changes());
    nearest->merge(*by_fields);
  }
  const bool built_before =
      std::ranges::any_of(earlier, [](const auto& build) { return !build.commands().empty(); });
  if (!nearest && !built_before)
    return {{Reason::kFirst, "this node's history has no earlier build of it"}};
  if (!nearest)
    return {{Reason::kSource, std::string(After(now.label(), " ")) + " is new to the op"}};
  if (nearest->empty())
    return {{Reason::kEvicted,
             "the earlier result was evicted, forgotten, damaged or no longer trusted"}};
  return *nearest;
}

}  // namespace

void Explain(v1::BuildReport& report, const std::vector<Evidence>& evidence,
             const std::vector<v1::BuildReport>& earlier, Index& index) {
  Changes changes;
  for (const v1::Change& known : report.changes()) changes.emplace(Reason::kPath, known.detail());
  report.clear_changes();
  const bool compiled = !std::ranges::all_of(evidence, &Evidence::is_link);
  auto command = evidence.begin();
  for (const v1::CommandReport& now : report.commands()) {
    if (now.stored()) continue;
    // Any compile causes a link, so a link is explained only if nothing was compiled.
    if (!command->is_link || !compiled)
      changes.merge(ExplainCommand(report.op(), now, *command, earlier, index));
    ++command;
  }
  if (changes.empty()) return;
  report.set_reason(std::string(kReasonNames[static_cast<size_t>(changes.begin()->first)]));
  for (const auto& [reason, detail] : changes) {
    v1::Change& change = *report.add_changes();
    change.set_reason(std::string(kReasonNames[static_cast<size_t>(reason)]));
    const bool last = report.changes_size() > static_cast<int>(kMaxShown);
    change.set_detail(last ? "and " + std::to_string(changes.size() - kMaxShown) + " more"
                           : ValidUtf8(detail));
    if (last) break;
  }
}

}  // namespace opkiln
