#include "daemon/inputs/environment_use.h"

#include <algorithm>

#include "daemon/base/mutex.h"
#include "daemon/base/secrets.h"
#include "daemon/inputs/names_in_tools.h"
#include "daemon/store/store.h"

namespace opkiln {
namespace {

constexpr size_t kMaxToolSets = 256;
// Twice what one request can have, so that names which come and go are forgotten in time.
constexpr size_t kMaxNames = 65536;

using Variables = google::protobuf::RepeatedPtrField<records::Variable>;

// opkiln sets these for each command, or the shell does.
bool IsReplaced(std::string_view name) {
  return name == "_" || name == "PWD" || name == "TMPDIR" || name == "CCACHE_DISABLE" ||
         IsOwnVariable(name);
}

// The dynamic loader reads these, and no trace shows it, since the kernel opens the loader's file.
bool IsForTheLoader(std::string_view name) { return name == "LD_PRELOAD" || name == "LD_AUDIT"; }

// nvcc and `eval` expand a '$' in a value. Adds the variables that they would then read.
void AddReferenced(const Environment& environment, std::set<std::string>& names) {
  for (Strings pending(names.begin(), names.end()); !pending.empty();) {
    const std::string_view value = Get(environment, pending.back());
    pending.pop_back();
    for (size_t at = 0; (at = value.find('$', at)) != std::string_view::npos;) {
      const std::string_view rest = value.substr(++at);
      const std::string name(FirstWord(rest.substr(rest.starts_with('{') ? 1 : 0)));
      if (environment.contains(name) && names.insert(name).second) pending.push_back(name);
    }
  }
}

std::string DigestOf(const Variables& variables) {
  Hasher hasher;
  for (const records::Variable& variable : variables) hasher.Add(variable.digest());
  return std::string(hasher.Finish().bytes());
}

}  // namespace

class ToolSet {
 public:
  ToolSet(EnvironmentUses& owner, const records::EnvironmentUse& use)
      : owner_(owner), tools_(use.tools().begin(), use.tools().end()) {}

  // Returns the variables that the tools can read, or nullopt if a name has not been looked for
  // yet.
  std::optional<Variables> KnownUse(const Environment& environment) {
    const auto is_keyed = [&](const std::string& name) {
      const Role role = RoleOf(name, environment);
      return role == Role::kCompiler || role == Role::kSearch;
    };
    std::set<std::string> read;
    {
      const Lock lock(mutex_);
      for (const auto& [name, value] : environment) {
        const auto named = named_.find(name);
        if (named == named_.end()) return std::nullopt;
        const bool is_named = IsForTheLoader(name) ? !value.empty() : named->second;
        if (is_named || (value.contains('$') && is_keyed(name))) read.insert(name);
      }
    }
    AddReferenced(environment, read);
    Variables variables;
    for (const std::string& name : read) {
      if (IsReplaced(name) || is_keyed(name)) continue;
      records::Variable& variable = *variables.Add();
      variable.set_name(name);
      variable.set_digest(
          std::string(Hasher().Field(name, environment.at(name)).Finish().bytes().substr(0, 16)));
    }
    return variables;
  }

  // Like KnownUse(), but searches the tools for new names. Returns nullopt if a tool has changed.
  std::optional<Variables> Use(const Environment& environment) {
    // One search serves all the ranks that wait here with the same names.
    const Lock searching(search_mutex_);
    Strings unknown;
    {
      const Lock lock(mutex_);
      if (named_.size() > kMaxNames) named_.clear();
      for (const auto& [name, value] : environment) {
        if (!named_.contains(name)) unknown.push_back(name);
      }
      if (!named_.contains(std::string(kNativeCpu))) unknown.emplace_back(kNativeCpu);
    }
    std::set<std::string> found;
    for (size_t i = 0; i < tools_.size() && !unknown.empty(); ++i) {
      std::optional<std::set<std::string>> names = owner_.NamesIn(tools_[i], unknown);
      if (!names) return std::nullopt;
      found.merge(*names);
    }
    {
      const Lock lock(mutex_);
      for (const std::string& name : unknown) named_[name] = found.contains(name);
    }
    return KnownUse(environment);
  }

  // Whether a tool has a flag such as -march=native. It is true until Use() has searched the tools.
  bool MentionsNativeCpu() {
    const Lock lock(mutex_);
    const auto named = named_.find(std::string(kNativeCpu));
    return named == named_.end() || named->second;
  }

 private:
  EnvironmentUses& owner_;
  const std::vector<records::Tool> tools_;
  Mutex search_mutex_;
  Mutex mutex_;  // Never held while a file is read.
  std::unordered_map<std::string, bool> named_ ABSL_GUARDED_BY(mutex_);
};

bool EnvironmentCheck::KnownToMatch(const Environment& environment) const {
  if (!tools_) return true;
  const std::optional<Variables> now = tools_->KnownUse(environment);
  return now && DigestOf(*now) == variables_ &&
         (same_cpu_ ? *same_cpu_ : !tools_->MentionsNativeCpu());
}

bool EnvironmentCheck::Matches(const Environment& environment) const {
  return KnownToMatch(environment) || (tools_->Use(environment) && KnownToMatch(environment));
}

EnvironmentUses::EnvironmentUses(Inputs& inputs, Index& index, std::string_view cpu)
    : inputs_(inputs), index_(index), cpu_(Digest::Of(cpu).bytes()) {}

Environment EnvironmentUses::Inherited(const Environment& environment) {
  Environment inherited = environment;
  const Lock lock(mutex_);
  std::erase_if(inherited, [&](const auto& variable) {
    mutex_.AssertHeld();
    const std::string& name = variable.first;
    return IsReplaced(name) || RoleOf(name, environment) == Role::kCompiler ||
           ((IsJobVariable(name) || IsSecretName(name)) && !ever_named_.contains(name));
  });
  return inherited;
}

bool EnvironmentUses::Record(const Environment& environment, std::string_view given,
                             records::EnvironmentUse& use) {
  const std::shared_ptr<ToolSet> tools = ToolsOf(use);
  std::optional<Variables> variables = tools->Use(environment);
  if (!variables) return false;
  const bool native = tools->MentionsNativeCpu() || MentionsNativeCpu(given) ||
                      std::ranges::any_of(*variables, [&](const records::Variable& variable) {
                        return MentionsNativeCpu(Get(environment, variable.name()));
                      });
  use.mutable_variables()->Swap(&*variables);
  if (native) use.set_cpu(cpu_);
  const Lock lock(mutex_);
  for (const records::Variable& variable : use.variables()) ever_named_.insert(variable.name());
  return true;
}

EnvironmentCheck EnvironmentUses::CheckFor(const records::EnvironmentUse& use) {
  EnvironmentCheck check;
  if (use.tools().empty()) return check;
  check.tools_ = ToolsOf(use);
  check.variables_ = DigestOf(use.variables());
  if (!use.cpu().empty()) check.same_cpu_ = use.cpu() == cpu_;
  return check;
}

std::shared_ptr<ToolSet> EnvironmentUses::ToolsOf(const records::EnvironmentUse& use) {
  Hasher hasher;
  for (const records::Tool& tool : use.tools()) hasher.Field(tool.path(), tool.digest());
  const Lock lock(mutex_);
  if (tool_sets_.size() > kMaxToolSets) tool_sets_.clear();
  std::shared_ptr<ToolSet>& tools = tool_sets_[hasher.Finish()];
  if (!tools) tools = std::make_shared<ToolSet>(*this, use);
  return tools;
}

std::optional<std::set<std::string>> EnvironmentUses::NamesIn(const records::Tool& tool,
                                                              const Strings& names) {
  auto record = index_.Get<records::ToolNames>(tool.digest()).value_or(records::ToolNames());
  if (std::cmp_greater(record.absent_size(), kMaxNames)) record.clear_absent();
  std::set<std::string> found(record.found().begin(), record.found().end());
  const std::set<std::string_view> absent(record.absent().begin(), record.absent().end());
  Strings unknown = names;
  std::erase_if(unknown,
                [&](const auto& name) { return found.contains(name) || absent.contains(name); });
  if (!unknown.empty()) {
    const Result<std::set<std::string>> more = NamesInTool(tool.path(), unknown);
    // The tool's digest is checked after the search, so that the answer is stored only for the
    // contents that gave it.
    if (!more || RecordingFileSystem(inputs_).Record(tool.path(), records::USE_READ).content() !=
                     tool.digest())
      return std::nullopt;
    for (const std::string& name : unknown)
      more->contains(name) ? record.add_found(name) : record.add_absent(name);
    record.set_time(WallSeconds());
    std::ignore = index_.Put(tool.digest(), record);
    found.insert(more->begin(), more->end());
  }
  const Lock lock(mutex_);
  ever_named_.insert(found.begin(), found.end());
  return found;
}

void AddIfTool(const records::Entry& entry, records::Opener opener, bool with_libraries,
               records::EnvironmentUse& use) {
  if (!IsReadFile(entry) || !MayBeTool(entry.path(), opener, with_libraries)) return;
  records::Tool& tool = *use.add_tools();
  tool.set_path(entry.path());
  tool.set_digest(entry.content());
}

}  // namespace opkiln
