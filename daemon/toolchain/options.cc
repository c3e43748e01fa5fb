#include "daemon/toolchain/options.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "common/base/files.h"
#include "common/config/environment.h"

namespace opkiln {
namespace {

// The ways to write an option.
constexpr uint8_t kFlag = 1;     // -c, with no value
constexpr uint8_t kJoined = 2;   // -Ivalue
constexpr uint8_t kNext = 4;     // -I value
constexpr uint8_t kEquals = 8;   // -I=value
constexpr uint8_t kNumber = 16;  // -t4, but not -time
constexpr uint8_t kShort = kJoined | kNext;
constexpr uint8_t kLong = kEquals | kNext;
constexpr uint8_t kAny = kJoined | kLong;

struct Row {
  std::string_view names;  // A name that ends in '*' stands for all flags that start with it.
  uint8_t gnu;             // The ways to write it, or zero if the dialect has no such option.
  uint8_t nvcc;
  Meaning meaning;
  Traits traits;
};

using enum Meaning;
using enum Trait;

constexpr Traits kNoPch = {kNoPchOnGcc, kNoPchOnClang};

// The row with the longest matching name decides alone, so it repeats any trait that it shares
// with a shorter name. nvcc's modes are in both columns, because the launcher reads a wrapper of
// nvcc in the GNU dialect if the wrapper has another name.
//
// clang-format off
constexpr auto kTable = std::to_array<Row>({
    // What the command makes.
    {"-c --compile", kFlag, kFlag, kCompile},
    {"-dc --device-c", kFlag, kFlag, kCompileRelocatable, kNoPch},
    {"-ptx --ptx -cubin --cubin -fatbin --fatbin", kFlag, kFlag, kCompileForDevice, {kMakesNoObject}},
    {"- -S -MG --device-link --lib", kFlag, kFlag, kUnknown, {kMakesNoObject}},
    {"-dlink", kFlag, kFlag, kUnknown, {kMakesNoObject, kNoPchOnGcc, kNoPchOnClang}},
    {"-lib -cuda --cuda -optix-ir --optix-ir -ltoir --ltoir", 0, kFlag, kUnknown, {kMakesNoObject}},
    {"-E -M -MM", kFlag, kFlag, kUnknown, {kMakesNoObject, kPrintsByDefault}},
    {"-v --verbose -### --version --help -fsyntax-only --dryrun", kFlag, kFlag, kUnknown,
     {kOnlyReports}},
    {"-dryrun -ftime-report*", kFlag, kFlag, kUnknown, {kOnlyReports, kNoPchOnGcc, kNoPchOnClang}},
    {"@", kJoined, 0, kOtherPath, {kMakesNoObject, kNamesResponseFile}},
    {"-optf --options-file", 0, kLong, kOtherPath, {kNamesResponseFile}},

    // Outputs.
    {"-o", kNext, kLong, kOutput, {kUsesOutputName}},
    {"--output-file", 0, kLong, kOutput, {kUsesOutputName}},
    {"-o* --output* -keep* --keep* --save-temps* -coverage* -fauto-profile* "
     "-fbranch-probabilities* -Wa,-a* -MJ*", kFlag, kFlag, kUnknown, {kUsesOutputName}},
    {"-opt*", kFlag, kFlag, kUnknown},  // These are not -o with a joined value.
    {"--coverage* -fprofile* -ftest-coverage*", kFlag, kFlag, kUnknown,
     {kUsesOutputName, kNoPchOnGcc, kNoPchOnClang, kHidesPaths}},
    {"-fstack-usage -fcallgraph-info* -fsave-optimization-record*", kFlag, 0, kUnknown,
     {kUsesOutputName}},
    {"-save-temps* -fmodule* -ftime-trace* -fdump-* -Wp,-M*",
     kFlag, kFlag, kUnknown, {kUsesOutputName, kNoPchOnGcc, kNoPchOnClang}},
    {"-frecord-command-line* -fembed-bitcode*", kFlag, kFlag, kUnknown,
     {kUsesOutputName, kNoPchOnClang}},

    // Dependency files.
    {"-MD -MMD --generate-dependencies-with-compile "
     "--generate-nonsystem-dependencies-with-compile", kFlag, kFlag, kDependencies,
     {kAsksForDependencies}},
    {"-MP", kFlag, kFlag, kDependencies},
    {"-MF", kShort, kLong, kDependencies, {kNamesDependencyFile}},
    {"--dependency-output", 0, kLong, kDependencies, {kNamesDependencyFile}},
    {"-MT -MQ", kShort, kLong, kDependencies, {kNamesDependencyTarget}},
    {"--dependency-target-name", 0, kLong, kDependencies, {kNamesDependencyTarget}},

    // The language and the optimization level.
    {"-x", kShort, kLong, kLanguage, kNoPch},
    {"--x", 0, kLong, kLanguage},
    {"-std", kEquals, kLong, kStandard},
    {"--std", kLong, kLong, kStandard},
    {"-O", kJoined, kAny, kOptimize},
    {"--optimize", kEquals, kLong, kOptimize},
    {"-flto*", kFlag, kFlag, kUnknown, {kRecordsCommandLine, kNoPchOnGcc, kNoPchOnClang}},

    // Macros and paths.
    {"-D -U", kShort, kAny, kMacro},
    {"--define-macro --undefine-macro", kLong, kLong, kMacro},
    {"-I", kShort, kAny, kIncludeDir},
    {"-iquote", kShort, 0, kIncludeDir},
    {"--include-path", 0, kLong, kIncludeDir},
    {"-isystem", kShort, kLong, kSystemIncludeDir},
    {"-idirafter", kShort, 0, kSystemIncludeDir},
    {"--system-include", 0, kLong, kSystemIncludeDir},
    // The compiler also looks for these files on the include path, so their paths stay relative.
    {"-include", kNext, kLong, kIncludeFile},
    {"-imacros", kNext, 0, kIncludeFile},
    {"--pre-include", 0, kLong, kIncludeFile},
    {"-L", kShort, 0, kLibraryDir},
    {"-l", kShort, 0, kLibrary},
    {"--sysroot", kLong, 0, kOtherPath, {kNamesSystemRoot}},
    {"-B", kShort, 0, kToolDir},
    {"-ffile-prefix-map -fmacro-prefix-map -fdebug-prefix-map", kEquals, 0, kPrefixMap},

    // The CPU.
    {"-march -mcpu", kEquals, kEquals, kCpu},
    {"-march=native -mcpu=native --march=native", kFlag, kFlag, kCpu, {kNativeCpu}},
    {"-xHost", kFlag, kFlag, kCpu, {kNativeCpu, kNoPchOnGcc, kNoPchOnClang}},
    {"-mtune", kEquals, kEquals, kTune},
    {"-mtune=native", kFlag, kFlag, kTune, {kNativeCpu}},

    // GPU targets.
    {"-gencode --generate-code", 0, kLong, kGencode},
    {"-arch --gpu-architecture", 0, kLong, kGpuArch},
    {"-code --gpu-code", 0, kLong, kGpuCode},
    {"--offload-arch --amdgpu-target", kEquals, 0, kOffloadArch},
    {"--opkiln-torch-targets", 0, kFlag, kTorchTargets},
    {"-rdc --relocatable-device-code", 0, kLong, kRelocatable},
    {"-dlto --dlink-time-opt -lto --lto", 0, kFlag, kUnknown, {kDeviceLto}},

    // The tools that a compiler starts.
    {"-ccbin --compiler-bindir", 0, kLong, kHostCompiler},
    {"-allow-unsupported-compiler --allow-unsupported-compiler", 0, kFlag, kUnknown,
     {kSkipsHostCheck}},
    {"-Xarch_host", kNext, 0, kToHost},
    {"-Xcompiler --compiler-options", 0, kLong, kToHost},
    {"-Xptxas --ptxas-options -Xcudafe -Xcicc -Xfatbin -Xlinker", 0, kLong, kToTool},
    {"-t", 0, kLong | kNumber, kThreads},
    {"--threads", 0, kLong, kThreads},

    // Other options that take a value.
    {"-Xlinker -Xassembler -Xarch_device -mllvm -z -u -e -T -target -rpath -soname", kNext, 0,
     kOpaque},
    {"--param", kLong, 0, kOpaque},
    {"-Ofc --Ofast-compile -maxrregcount --maxrregcount -Werror --Werror", 0, kLong, kOpaque},

    // Debug information, which lists the compiler's flags. -g3 also puts the macros into it.
    {"-g0 -ggdb0", kFlag, kFlag, kUnknown, {kRecordsCommandLine, kTurnsDebugInfoOff}},
    {"-g1 -ggdb1 -gline-tables-only", kFlag, kFlag, kUnknown,
     {kRecordsCommandLine, kTurnsDebugInfoOn}},
    {"-g -g2 -ggdb -ggdb2 --debug -gdwarf -gdwarf-2 -gdwarf-3 -gdwarf-4 -gdwarf-5", kFlag, kFlag,
     kUnknown, {kRecordsCommandLine, kTurnsDebugInfoOn, kDescribesVariables}},
    {"-g3 -ggdb3", kFlag, kFlag, kUnknown,
     {kRecordsCommandLine, kTurnsDebugInfoOn, kDescribesVariables, kNoPchOnGcc, kNoPchOnClang}},
    {"-gsplit-dwarf*", kFlag, kFlag, kUnknown,
     {kRecordsCommandLine, kDescribesVariables, kUsesOutputName, kNoPchOnGcc, kNoPchOnClang}},
    {"-gctf* -gbtf*", kFlag, kFlag, kUnknown,
     {kRecordsCommandLine, kDescribesVariables, kNoPchOnGcc}},
    {"-grecord-*", kFlag, kFlag, kUnknown,
     {kRecordsCommandLine, kDescribesVariables, kNoPchOnClang}},
    {"-gno-* -gz*", kFlag, kFlag, kUnknown, {kRecordsCommandLine}},
    {"-g* --debug*", kFlag, kFlag, kUnknown, {kRecordsCommandLine, kDescribesVariables}},
    {"-frecord-gcc-switches", kFlag, kFlag, kUnknown, {kRecordsCommandLine, kNoPchOnClang}},
    {"-fvar-tracking* -fno-eliminate-unused-debug-*", kFlag, 0, kUnknown, {kDetailsVariables}},
    {"-G --device-debug -src-in-ptx --source-in-ptx", 0, kFlag, kUnknown, {kHidesPaths}},
    {"-fcoverage-mapping -fsanitize-undefined-strip-path-components* -fexec-charset* "
     "-funique-internal-linkage-names -fwide-exec-charset*", kFlag, 0, kUnknown, {kHidesPaths}},
    {"-fsanitize=*", kFlag, 0, kUnknown, {kSanitizes}},
    {"-lineinfo", 0, kFlag, kUnknown, {kDeviceLineInfo}},
    {"--generate-line-info", kFlag, kFlag, kUnknown, {kDeviceLineInfo}},

    // The remaining rows forbid a precompiled header.
    // These options bring in text ahead of the source, or may hide any other option.
    {"-include-pch", kNext, 0, kOpaque, kNoPch},
    {"-Xpreprocessor", kNext, 0, kOpaque, {kRecordsCommandLine, kNoPchOnGcc, kNoPchOnClang}},
    {"-Xclang", kNext, 0, kOpaque, {kNoPchOnClang}},
    {"--language* -include* --include* --imacros* -Wp,* -fpch* -fplugin*", kFlag, 0, kUnknown,
     kNoPch},
    {"-Xclang=* -fms-*", kFlag, 0, kUnknown, {kNoPchOnClang}},
    // These options put a seed or the macros into the object.
    {"-frandom-seed*", kFlag, 0, kUnknown, kNoPch},
    {"-fdebug-macro*", kFlag, 0, kUnknown, {kNoPchOnClang}},
    // These options report on the compiler's own work.
    {"-H* --trace-includes* -ftime-* -fmem-report*", kFlag, 0, kUnknown, kNoPch},
    {"-Q*", kFlag, 0, kUnknown, {kNoPchOnGcc}},
    {"-R*", kFlag, 0, kUnknown, {kNoPchOnClang}},
    // These options change the form of the preprocessor's output, which opkiln compares with and
    // without the header.
    {"-P* --no-line-commands* -C* --comments* -d* --dump* -fdirectives-only* -traditional*",
     kFlag, 0, kUnknown, kNoPch},
    {"-fuse-line-directives* -frewrite-* -fkeep-system-includes*", kFlag, 0, kUnknown,
     {kNoPchOnClang}},
    // These options change the form of the diagnostics, which opkiln parses.
    {"-fdiagnostics-format* -fmessage-length*", kFlag, 0, kUnknown,
     {kNoPchOnGcc, kNoPchOnClang, kHidesPaths}},
    {"-fmessage-length=0", kFlag, 0, kUnknown},  // The default, which conda's compilers pass.
    {"-fanalyzer* -fdiagnostics-add-output* -fdiagnostics-set-output*", kFlag, 0, kUnknown,
     {kNoPchOnGcc}},
    {"-fno-show-source-location*", kFlag, 0, kUnknown, {kNoPchOnClang}},
    // These warnings depend on state that the compiler does not save in the header.
    {"-Wunused-macros* -Werror=unused-macros* -Wmismatched-tags* -Werror=mismatched-tags*",
     kFlag, 0, kUnknown, {kNoPchOnGcc}},
    {"-Weverything* -Werror=everything* -Wunsafe-buffer-usage* -Werror=unsafe-buffer-usage*",
     kFlag, 0, kUnknown, {kNoPchOnClang}},
});
// clang-format on

// One name of a row.
struct Entry {
  std::string_view name;
  bool is_prefix;
  const Row* row;
};

// The table's names in the order of precedence: the longest first, and "-g" before "-g*".
const std::vector<Entry>& Entries() {
  static const auto* const kEntries = [] {
    auto* entries = new std::vector<Entry>;
    for (const Row& row : kTable) {
      for (const std::string_view name : Split(row.names, " "))
        entries->push_back({name.substr(0, name.find('*')), name.ends_with('*'), &row});
    }
    std::ranges::stable_sort(*entries, std::greater(), [](const Entry& entry) {
      return std::pair(entry.name.size(), !entry.is_prefix);
    });
    return entries;
  }();
  return *kEntries;
}

bool IsRelativePath(const Option& option) {
  constexpr std::array kPaths = {Meaning::kIncludeDir, Meaning::kSystemIncludeDir,
                                 Meaning::kLibraryDir, Meaning::kOtherPath};
  // A leading '=' or '$SYSROOT' stands for the sysroot, and -I- names no folder.
  return std::ranges::contains(kPaths, option.meaning) && !option.value.empty() &&
         option.value != "-" && !std::string_view("/=\"").contains(option.value[0]) &&
         !option.value.starts_with("$SYSROOT");
}

}  // namespace

Option Recognize(std::string_view flag, Dialect dialect) {
  for (const auto& [name, is_prefix, row] : Entries()) {
    const uint8_t forms = dialect == Dialect::kGnu ? row->gnu : row->nvcc;
    if (forms == 0 || !flag.starts_with(name)) continue;
    const std::string_view rest = flag.substr(name.size());
    const auto allows = [&](uint8_t form) { return (forms & form) != 0; };
    const bool separate = rest.empty() && allows(kNext);
    size_t value_at = name.size();
    if (allows(kFlag) && (rest.empty() || is_prefix)) {
      value_at = flag.size();
    } else if (allows(kEquals) && rest.starts_with('=')) {
      ++value_at;
    } else if (!separate && !allows(kJoined) && !(allows(kNumber) && ParseInteger<int>(rest))) {
      continue;
    }
    return {row->meaning, std::string(flag.substr(0, value_at)), std::string(flag.substr(value_at)),
            separate, row->traits};
  }
  const bool link_input = !flag.starts_with('-') && (MatchesAny("*.a *.o *.lo *.os *.so", flag) ||
                                                     BaseName(flag).contains(".so."));
  if (link_input) return {Meaning::kOtherPath, "", std::string(flag)};
  return {Meaning::kUnknown, std::string(flag), ""};
}

Result<Options> ParseOptions(const Strings& flags, Dialect dialect) {
  Options options;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (Trim(flags[i]).empty()) continue;
    Option option = Recognize(flags[i], dialect);
    if (option.separate) {
      if (++i == flags.size()) {
        return Fail(Code::kInvalid, "the flag " + option.name + " needs a value after it");
      }
      if (Trim(flags[i]).empty()) continue;
      option.value = flags[i];
    }
    options.push_back(std::move(option));
  }
  return options;
}

Strings Render(const Options& options) {
  Strings flags;
  for (const Option& option : options) {
    Append(flags, option.separate ? Strings{option.name, option.value}
                                  : Strings{option.name + option.value});
  }
  return flags;
}

bool IsCxxStandard(const Option& option) {
  return option.meaning == Meaning::kStandard && option.value.contains("++");
}

Options Normalize(Options options, std::string_view directory) {
  // C and C++ each have a standard of their own.
  const auto group = [](const Option& option) {
    return std::pair(option.meaning, IsCxxStandard(option));
  };
  std::map<std::pair<Meaning, bool>, int> later;
  for (const Option& option : options) ++later[group(option)];
  Options kept;
  for (Option& option : options) {
    const bool last_counts =
        option.meaning == Meaning::kOptimize || option.meaning == Meaning::kStandard;
    if (--later[group(option)] == 0 || !last_counts) kept.push_back(std::move(option));
  }
  options = std::move(kept);
  for (Option& option : options) {
    if (!directory.empty() && IsRelativePath(option))
      option.value = Absolute(option.value, directory);
  }
  return options;
}

Strings HostFlags(const Option& option) {
  if (option.meaning != Meaning::kToHost) return {option.name + option.value};
  Strings flags;
  Append(flags, Split(option.value, ", "));
  return flags;
}

bool HasOrForwards(const Option& option, Trait trait) {
  if (option.meaning != Meaning::kToHost) return option.Has(trait);
  return std::ranges::any_of(HostFlags(option), [&](const std::string& flag) {
    return Recognize(flag, Dialect::kGnu).Has(trait);
  });
}

Strings ValuesOf(const Options& options, Meaning meaning) {
  Strings values;
  for (const Option& option : options) {
    if (option.meaning == meaning) values.push_back(option.value);
  }
  return values;
}

Strings Take(Options& options, Meaning meaning) {
  Strings values = ValuesOf(options, meaning);
  std::erase_if(options, [&](const Option& option) { return option.meaning == meaning; });
  return values;
}

}  // namespace opkiln
