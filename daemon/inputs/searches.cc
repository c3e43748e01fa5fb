#include "daemon/inputs/searches.h"

#include <set>

#include "client/support/files.h"

namespace opkiln {
namespace {

// Up to `limit` distinct files of that name. A link's own name is kept, since
// programs act on the name that they were run by.
Strings Resolve(std::string_view variable, std::string_view name, size_t limit,
                const Environment& environment, Survey& survey) {
  Strings matches;
  for (const std::string& folder : PathList(environment, variable)) {
    if (matches.size() == limit) break;
    const std::string path = Absolute(name, folder);
    if (!(variable == "PATH" ? survey.IsProgram(path) : survey.IsFile(path))) continue;
    const std::string match = Absolute(name, survey.RealPath(folder));
    if (!Contains(matches, match)) matches.push_back(match);
  }
  return matches;
}

}  // namespace

Searches FindSearches(const records::RunnerReport& report, const Environment& environment,
                      Survey& survey) {
  Searches searches;
  for (const std::string_view variable : {"PATH", "LD_LIBRARY_PATH"}) {
    const Strings folders = PathList(environment, variable);
    // For each name, the matches that the run touched.
    std::map<std::string_view, std::set<std::string>> touched;
    for (const records::Access& access : report.accesses()) {
      const std::string_view name = BaseName(access.path());
      const std::string_view folder = DirName(access.path());
      const bool on_list = Contains(folders, folder);
      // A library that came from elsewhere would have come from the list first.
      if (variable == "PATH" ? !on_list : !name.contains(".so")) continue;
      auto& matches = touched[name];
      if (on_list && FileIdentity::FromBytes(access.identity()).exists()) {
        matches.insert(Absolute(name, survey.RealPath(folder)));
      }
    }
    for (const auto& [name, used] : touched) {
      // A wrapper may pass over itself and run the next program of its name.
      Strings matches = Resolve(variable, name, SIZE_MAX, environment, survey);
      while (matches.size() > 1 && !used.contains(matches.back())) matches.pop_back();
      records::Search& search = *searches.Add();
      search.set_variable(std::string(variable));
      search.set_name(std::string(name));
      search.mutable_matches()->Assign(matches.begin(), matches.end());
    }
  }
  return searches;
}

bool SearchesHold(const Searches& searches, const Environment& environment, Survey& survey) {
  return std::ranges::all_of(searches, [&](const records::Search& search) {
    const size_t limit = std::max(search.matches_size(), 1);
    return std::ranges::equal(
        search.matches(), Resolve(search.variable(), search.name(), limit, environment, survey));
  });
}

std::string FindOnPath(std::string_view name, const Environment& environment, Survey& survey) {
  const Strings matches = Resolve("PATH", name, 1, environment, survey);
  return matches.empty() ? "" : matches[0];
}

}  // namespace opkiln
