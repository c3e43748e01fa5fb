// Parses compiler options. What opkiln knows about an option stands in one table, in options.cc,
// and other code asks for an option's meaning and traits instead of comparing its name.

#ifndef OPKILN_DAEMON_TOOLCHAIN_OPTIONS_H_
#define OPKILN_DAEMON_TOOLCHAIN_OPTIONS_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/base/text.h"

namespace opkiln {

// gcc, clang and hipcc spell the options in the table alike, so they share kGnu.
enum class Dialect : uint8_t { kGnu = 1, kNvcc = 2 };

// What an option sets, and so what its value is. Each option has one meaning.
enum class Meaning : uint8_t {
  kUnknown,
  kOpaque,  // opkiln knows only that the option takes a value, which is not itself an option.
  kMacro,
  kIncludeDir,
  kSystemIncludeDir,
  kIncludeFile,
  kLibraryDir,
  kLibrary,
  kOtherPath,
  kToolDir,
  kPrefixMap,  // The value is OLD=NEW.
  kOptimize,
  kStandard,
  kLanguage,
  kCpu,
  kTune,
  kToHost,  // The value is options for the host compiler.
  kToTool,  // The value is options for another of nvcc's tools.
  kHostCompiler,
  kThreads,
  kGencode,
  kGpuArch,
  kGpuCode,
  kOffloadArch,
  kTorchTargets,  // The torch adapter puts this marker in place of torch's -gencode flags.
  kRelocatable,
  kDependencies,  // The option asks for a dependency file, or shapes it.
  kCompile,
  kCompileRelocatable,  // nvcc's -dc, which stands for -c -rdc=true.
  kCompileForDevice,    // nvcc's -cubin, -ptx and -fatbin.
  kOutput,
};

// How an option affects caching and planning. An option can have several traits.
enum class Trait : uint8_t {
  // A launcher call with one of these two runs as it was given. An option that only writes a
  // further file can do without, at the cost of a second compile after each miss.
  kMakesNoObject,    // The command writes something other than an object, or may do so.
  kUsesOutputName,   // The object, or a file beside it, depends on the output's name or the run.
  kOnlyReports,      // The command's point is what it prints about itself, so it runs plainly.
  kPrintsByDefault,  // Without -o, the result goes to standard output.
  kNamesResponseFile,

  // With this compiler, a precompiled header could change the object or the diagnostics.
  kNoPchOnGcc,
  kNoPchOnClang,

  kRecordsCommandLine,  // g++ writes its flags into the object.

  kTurnsDebugInfoOn,
  kTurnsDebugInfoOff,
  kDescribesVariables,  // The debug information has more than line tables.
  kDetailsVariables,    // The debug information says more of variables, even without -O.
  kDeviceLineInfo,
  // Paths reach the output or the messages in a form that no prefix map or search covers.
  kHidesPaths,
  kSanitizes,  // The object names the files of the code that it checks.
  kNamesSystemRoot,

  kAsksForDependencies,
  kNamesDependencyFile,
  kNamesDependencyTarget,

  kNativeCpu,  // The option stands for the CPU that the compiler runs on.
  kDeviceLto,
  kSkipsHostCheck,  // nvcc accepts a host compiler of any version.
};

class Traits {
 public:
  constexpr Traits() = default;
  constexpr Traits(std::initializer_list<Trait> traits) {
    for (const Trait trait : traits) bits_ |= Bit(trait);
  }

  constexpr bool Has(Trait trait) const { return (bits_ & Bit(trait)) != 0; }
  bool operator==(const Traits&) const = default;

 private:
  static constexpr uint32_t Bit(Trait trait) { return 1U << static_cast<unsigned>(trait); }

  uint32_t bits_ = 0;
};

// "-I/a" is {"-I", "/a"}, "-std=c++17" is {"-std=", "c++17"}, and the two
// arguments "-isystem" "/a" are one option that is `separate`.
struct Option {
  Meaning meaning = Meaning::kUnknown;
  std::string name;
  std::string value;
  bool separate = false;
  Traits traits;

  bool Has(Trait trait) const { return traits.Has(trait); }
  bool operator==(const Option&) const = default;
};

using Options = std::vector<Option>;

// Looks one argument up in the table. If the option is `separate`, its value is the next argument
// and is left empty here.
Option Recognize(std::string_view flag, Dialect dialect);

// Drops blank flags, and an option whose value is blank. Fails when the last
// option lacks its value, since it would take the next argument for one.
Result<Options> ParseOptions(const Strings& flags, Dialect dialect);
Strings Render(const Options& options);

bool IsCxxStandard(const Option& option);

// Makes paths absolute from `directory`, if there is one, and keeps only the
// last -O and the last -std of each language. All else keeps its order.
Options Normalize(Options options, std::string_view directory);

// Returns the flags that a kToHost option forwards, split at commas and spaces as nvcc does.
// Any other option is returned as one flag.
Strings HostFlags(const Option& option);

// Whether the option has the trait, or forwards a flag with that trait to the host compiler.
bool HasOrForwards(const Option& option, Trait trait);

// The values of the options with this meaning.
Strings ValuesOf(const Options& options, Meaning meaning);
// Removes those options, and returns their values.
Strings Take(Options& options, Meaning meaning);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TOOLCHAIN_OPTIONS_H_
