#include "daemon/probe/libraries.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/files.h"
#include "daemon/probe/compiler.h"
#include "daemon/toolchain/packages.h"

namespace opkiln {
namespace {

// The file that -l would take from this folder. With `versioned`, libNAME.so.N
// will do. Empty if there is none.
std::string FileIn(const std::string& library, const std::string& folder, bool versioned,
                   RecordingFileSystem& fs) {
  if (!folder.starts_with('/')) return "";
  const std::string stem = folder + "/lib" + library;
  for (const std::string& file : library.starts_with(':')
                                     ? Strings{folder + "/" + library.substr(1)}
                                     : Strings{stem + ".so", stem + ".a"}) {
    if (fs.IsFile(file)) return file;
  }
  for (const std::string& name : versioned ? fs.List(folder) : Strings()) {
    if (name.starts_with("lib" + library + ".so.")) return Absolute(name, folder);
  }
  return "";
}

// Tries a link with the library, since a wrapper, a linker script or the linker itself may search
// more folders than opkiln knows.
Result<bool> LinksAnyway(const std::string& library, const Options& options, const Compiler& cxx,
                         const std::string& directory, const ProbeContext& context) {
  Options others = options;
  Take(others, Meaning::kLibrary);
  Action action = ToolProbe(cxx.command, context);
  action.directory = directory;
  action.Add(Render(others));
  action.argv.insert(action.argv.end(), {"-shared", "-l" + library, "-o", Arg::Output("probe.so")});
  const ProbeOutput output = TRY(context.run(action));
  // An error that does not name the library is left for the real link to report.
  return output.ok || !output.log.contains("-l" + library);
}

struct Place {
  std::string folder;
  bool known_to_linker;
  bool needs_run_path;
};

std::unexpected<Error> Missing(const std::string& library, const std::vector<Place>& places,
                               RecordingFileSystem& fs) {
  Strings searched;
  for (const Place& place : places) {
    const std::string& folder = place.folder;
    std::string shown =
        folder.starts_with('/') && fs.IsFolder(folder) ? fs.RealPath(folder) : folder;
    if (!std::ranges::contains(searched, shown)) searched.push_back(std::move(shown));
  }
  return Fail(Code::kToolchain,
              fmt::format("cannot find the library {} (-l{}). {}. Searched:\n  {}",
                          library.starts_with(':') ? library.substr(1) : "lib" + library, library,
                          HowToGetLibrary(library), Join(searched, "\n  ")));
}

}  // namespace

Result<Options> LocateLibraries(Options options, const Compiler& cxx, const Strings& toolkit_dirs,
                                const Strings& fallback_dirs, const std::string& directory,
                                const ProbeContext& context) {
  // Under torch, -L gives no run path.
  const bool from_op_file = !directory.empty();
  std::vector<Place> places;
  for (const std::string& folder : ValuesOf(options, Meaning::kLibraryDir))
    places.push_back({folder, true, from_op_file});
  for (const std::string& folder : toolkit_dirs) places.push_back({folder, false, true});
  for (const std::string& folder : cxx.library_dirs) places.push_back({folder, true, false});
  for (const std::string& folder : fallback_dirs) places.push_back({folder, false, true});

  Strings run_paths;
  for (Option& option : options) {
    if (option.meaning != Meaning::kLibrary) continue;
    std::string file;
    const auto place = std::ranges::find_if(places, [&](const Place& candidate) {
      file = FileIn(option.value, candidate.folder, !candidate.known_to_linker, context.fs);
      return !file.empty();
    });
    if (place == places.end()) {
      if (TRY(LinksAnyway(option.value, options, cxx, directory, context))) continue;
      return Missing(option.value, places, context.fs);
    }
    // The library is linked by its path, since a -L would put its folder first for every other
    // library.
    if (!place->known_to_linker) option = {Meaning::kOtherPath, "", file};
    // A stub only stands in for the driver's library while linking.
    if (place->needs_run_path && !file.ends_with(".a") && BaseName(place->folder) != "stubs" &&
        !std::ranges::contains(run_paths, place->folder)) {
      run_paths.push_back(place->folder);
    }
  }
  for (const std::string& folder : run_paths) {
    options.push_back({Meaning::kOpaque, "-Xlinker", "-rpath=" + folder, /*separate=*/true});
  }
  return options;
}

}  // namespace opkiln
