#include "daemon/inputs/searches.h"

#include <algorithm>
#include <set>

#include "common/base/files.h"

namespace opkiln {
namespace {

// The loader tries a folder's variants for the CPU before the folder itself.
Strings WithVariants(std::string_view variable, const std::string& folder,
                     RecordingFileSystem& fs) {
  Strings folders;
  if (const std::string variants = folder + "/glibc-hwcaps";
      variable != "PATH" && fs.IsFolder(variants)) {
    for (const std::string& name : fs.List(variants)) folders.push_back(Absolute(name, variants));
  }
  folders.push_back(folder);
  return folders;
}

// The distinct files of that name, in order, until there are `enough`. A link's
// own name is kept, since programs act on the name that they were run by.
Strings Resolve(std::string_view variable, std::string_view name,
                const std::function<bool(const Strings&)>& enough, const Environment& environment,
                RecordingFileSystem& fs) {
  Strings matches;
  for (const std::string& entry : PathList(environment, variable)) {
    for (const std::string& folder : WithVariants(variable, entry, fs)) {
      const std::string path = Absolute(name, folder);
      if (!(variable == "PATH" ? fs.IsProgram(path) : fs.IsFile(path))) continue;
      const std::string match = Absolute(name, fs.RealPath(folder));
      if (!std::ranges::contains(matches, match)) matches.push_back(match);
      if (enough(matches)) return matches;
    }
  }
  return matches;
}

}  // namespace

Searches FindSearches(const records::RunnerReport& report, const Environment& environment,
                      RecordingFileSystem& fs) {
  Searches searches;
  for (const std::string_view variable : {"PATH", "LD_LIBRARY_PATH"}) {
    const Strings folders = PathList(environment, variable);
    // For each name, the matches that the run touched.
    std::map<std::string_view, std::set<std::string>> touched;
    for (const records::Access& access : report.accesses()) {
      const std::string_view name = BaseName(access.path());
      const std::string_view folder = DirName(access.path());
      const bool on_list = std::ranges::contains(folders, folder);
      // A library that was loaded from elsewhere counts too, since a copy on LD_LIBRARY_PATH would
      // have been found first.
      if (variable == "PATH" ? !on_list : !name.contains(".so")) continue;
      auto& matches = touched[name];
      if (on_list && FileIdentity::FromBytes(access.identity()).exists()) {
        matches.insert(Absolute(name, fs.RealPath(folder)));
      }
    }
    for (const auto& [name, used] : touched) {
      // A wrapper may pass over itself and run the next program of its name.
      const auto has_all_used = [&](const Strings& found) {
        return std::ranges::all_of(
            used, [&](const auto& match) { return std::ranges::contains(found, match); });
      };
      const Strings matches = Resolve(variable, name, has_all_used, environment, fs);
      records::Search& search = *searches.Add();
      search.set_variable(std::string(variable));
      search.set_name(std::string(name));
      search.mutable_matches()->Assign(matches.begin(), matches.end());
    }
  }
  return searches;
}

bool SearchesMatch(const Searches& searches, const Environment& environment,
                   RecordingFileSystem& fs) {
  return std::ranges::all_of(searches, [&](const records::Search& search) {
    const auto as_many = [&](const Strings& found) {
      return std::ssize(found) >= search.matches_size();
    };
    return std::ranges::equal(search.matches(),
                              Resolve(search.variable(), search.name(), as_many, environment, fs));
  });
}

std::string FindOnPath(std::string_view name, const Environment& environment,
                       RecordingFileSystem& fs) {
  const Strings matches =
      Resolve("PATH", name, [](const Strings&) { return true; }, environment, fs);
  return matches.empty() ? "" : matches[0];
}

}  // namespace opkiln
