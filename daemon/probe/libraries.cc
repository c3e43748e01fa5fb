#include "daemon/probe/libraries.h"

#include <fmt/core.h>

#include "client/support/files.h"
#include "daemon/plan/packages.h"
#include "daemon/probe/compiler.h"

namespace opkiln {
namespace {

bool LinkerFinds(const std::string& library, const std::string& folder, Survey& survey) {
  if (!folder.starts_with('/')) return false;
  if (library.starts_with(':')) return survey.IsFile(folder + "/" + library.substr(1));
  return survey.IsFile(folder + "/lib" + library + ".so") ||
         survey.IsFile(folder + "/lib" + library + ".a");
}

// What to put after -l to get the library from this folder. Empty if it is not there.
std::string NameIn(const std::string& library, const std::string& folder, Survey& survey) {
  if (LinkerFinds(library, folder, survey)) return library;
  for (const std::string& name : survey.List(folder)) {
    if (name.starts_with("lib" + library + ".so.")) return ":" + name;
  }
  return "";
}

// A wrapper, a linker script or the linker itself may know more folders.
Result<bool> LinksAnyway(const std::string& library, const Options& options, const Compiler& cxx,
                         const std::string& directory, const Prober& prober) {
  Options others = options;
  Take(others, Meaning::kLibrary);
  Action action = ToolProbe(cxx.command, prober);
  action.directory = directory;
  action.Add(Render(others));
  action.argv.insert(action.argv.end(),
                     {"-shared", "-l" + library, "-o", Arg::InScratch("probe.so")});
  const ProbeOutput output = TRY(prober.run(action));
  // Any other complaint is for the real link to make.
  return output.ok || !output.log.contains("-l" + library);
}

struct Place {
  std::string folder;
  bool known_to_linker;
};

std::unexpected<Error> Missing(const std::string& library, const std::vector<Place>& places,
                               Survey& survey) {
  Strings searched;
  for (const auto& [folder, known] : places) {
    std::string shown =
        folder.starts_with('/') && survey.IsFolder(folder) ? survey.RealPath(folder) : folder;
    if (!Contains(searched, shown)) searched.push_back(std::move(shown));
  }
  return Fail(Code::kToolchain,
              fmt::format("cannot find the library {} (-l{}). {}. Searched:\n  {}",
                          library.starts_with(':') ? library.substr(1) : "lib" + library, library,
                          HowToGetLibrary(library), Join(searched, "\n  ")));
}

}  // namespace

Result<Options> LocateLibraries(Options options, const Compiler& cxx, const Strings& toolkit_dirs,
                                const Strings& fallback_dirs, const std::string& directory,
                                const Prober& prober) {
  std::vector<Place> places;
  for (const std::string& folder : ValuesOf(options, Meaning::kLibraryDir))
    places.push_back({folder, true});
  for (const std::string& folder : toolkit_dirs) places.push_back({folder, false});
  for (const std::string& folder : cxx.library_dirs) places.push_back({folder, true});
  for (const std::string& folder : fallback_dirs) places.push_back({folder, false});

  Strings added_dirs;
  for (Option& option : options) {
    if (option.meaning != Meaning::kLibrary) continue;
    const std::string library = option.value;
    const auto place = std::ranges::find_if(places, [&](const Place& candidate) {
      return candidate.known_to_linker ? LinkerFinds(library, candidate.folder, prober.survey)
                                       : !NameIn(library, candidate.folder, prober.survey).empty();
    });
    if (place == places.end()) {
      if (!TRY(LinksAnyway(library, options, cxx, directory, prober))) {
        return Missing(library, places, prober.survey);
      }
    } else if (!place->known_to_linker) {
      option.value = NameIn(library, place->folder, prober.survey);
      if (!Contains(added_dirs, place->folder)) added_dirs.push_back(place->folder);
    }
  }
  for (const std::string& folder : added_dirs) {
    options.push_back({Meaning::kLibraryDir, "-L", folder});
    // A stub only stands in for the driver's library while linking.
    if (BaseName(folder) == "stubs") continue;
    options.push_back({Meaning::kOpaque, "-Xlinker", "-rpath=" + folder, /*separate=*/true});
  }
  return options;
}

}  // namespace opkiln
