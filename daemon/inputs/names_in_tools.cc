#include "daemon/inputs/names_in_tools.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <filesystem>
#include <unordered_map>
#include <unordered_set>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "common/base/program_names.h"
#include "common/config/environment.h"
#include "daemon/inputs/elf_file.h"

namespace opkiln {
namespace {

// Compilers, shells and the C library contain many of these names, and their output does
// not depend on them. So these two groups count only where a script spells them out.
constexpr std::string_view kOfTheJob =
    "RANK *_RANK *WORLD_SIZE MASTER_ADDR MASTER_PORT *JOB_ID *JOBID *_VISIBLE_DEVICES "
    "GPU_DEVICE_ORDINAL TORCHELASTIC_* SLURM* SRUN_* PBS_* LSB_* FLUX_* PALS_* PE_HOSTFILE PMI* "
    "HYDRA_* MPI_LOCAL* OMPI_COMM_* OMPI_MCA_* OMPI_NUM_* OMPI_FILE_LOCATION OMPI_UNIVERSE_SIZE";
constexpr std::string_view kOfTheSession =
    "HOME USER LOGNAME HOSTNAME SHELL SHLVL OLDPWD MAIL EDITOR VISUAL HIST* PS1 PROMPT_COMMAND "
    "TERM TERM_* TERMCAP TERMINFO* COLORTERM COLUMNS LINES DISPLAY LANG LANGUAGE LC_* TZ TMP TEMP "
    "XDG_* SSH_* DBUS_* MAKEFLAGS MFLAGS MAKELEVEL OMP_NUM_THREADS MALLOC_* GLIBC_TUNABLES "
    "DEBUGINFOD_* LS_COLORS NLSPATH";

// Of a file that is no ELF program, only this much is searched.
constexpr size_t kMaxScriptBytes = 16 << 20;
constexpr size_t kMaxSectionBytes = 1 << 30;

bool IsAmbient(std::string_view name) {
  return IsJobVariable(name) || MatchesAny(kOfTheSession, name);
}

bool IsWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

// bash exports the function f as BASH_FUNC_f%%, and a script calls it f.
std::string_view AsScriptsSpellIt(std::string_view name) {
  if (!name.starts_with("BASH_FUNC_")) return name;
  name = After(name, "BASH_FUNC_");
  return name.substr(0, name.find_first_of("%("));
}

// A C program that has less constant data than this was written to wrap a compiler, or
// is a small utility. Its short words are no accident.
constexpr size_t kSmallProgramBytes = 128 << 10;

bool MayCount(std::string_view name, ProgramKind kind, size_t data_bytes) {
  if (kind == ProgramKind::kOfPython) return true;
  const bool is_small = kind == ProgramKind::kOfWrapper && data_bytes < kSmallProgramBytes;
  if (IsAmbient(name)) return is_small && MatchesAny("HOME USER LOGNAME", name);
  if (name.contains('_') || is_small) return true;
  // The manuals of gcc, clang and binutils have few such names, and the others are in the key.
  if (kind == ProgramKind::kOfToolchain) return name == "GNUTARGET" || name == "LDEMULATION";
  return name.size() >= 6;
}

// Whether the name at `at` is a string, and not a piece of a longer one.
bool StandsAsName(std::string_view data, size_t at, std::string_view name, ProgramKind kind) {
  if (kind == ProgramKind::kUnseparated) return true;
  if (kind == ProgramKind::kOfPython)
    return at > 0 && static_cast<uint8_t>(data[at - 1]) == name.size();
  const size_t end = at + name.size();
  // A linker may store one string as the end of another.
  return (end == data.size() || data[end] == '\0') &&
         (name.contains('_') || at == 0 || !IsWordCharacter(data[at - 1]));
}

bool IsLibrary(std::string_view path) {
  return path.ends_with(".so") || BaseName(path).contains(".so.");
}

// Searches an ELF file's constant data. Returns nullopt if the file is not ELF or has no sections.
std::optional<std::set<std::string>> NamesInElf(const Fd& file, const std::string& path,
                                                const Strings& names) {
  const ElfFile elf(file);
  const std::vector<ElfFile::Section> sections = elf.Sections();
  if (sections.empty()) return std::nullopt;
  std::error_code ignored;
  const std::string real = std::filesystem::canonical(path, ignored);
  const bool of_toolchain =
      IsLibrary(real) || IsCompilerProper(real) ||
      MatchesAny("sh bash dash ksh zsh csh tcsh busybox perl* python*", BaseName(real));
  ProgramKind kind = of_toolchain ? ProgramKind::kOfToolchain : ProgramKind::kOfWrapper;
  std::string constants;
  for (const auto& [section, header, name] : sections) {
    if (name == ".go.buildinfo") kind = ProgramKind::kUnseparated;
    if (!MatchesAny(".rodata* .data", name) || header.sh_type != SHT_PROGBITS ||
        header.sh_size > kMaxSectionBytes)
      continue;
    const size_t size = constants.size();
    constants.resize(size + header.sh_size + 1);
    std::ignore =
        pread(file.get(), &constants[size], header.sh_size, static_cast<off_t>(header.sh_offset));
  }
  if (!of_toolchain && constants.contains("RUST_BACKTRACE")) kind = ProgramKind::kUnseparated;
  return NamesInProgram(constants, kind, names);
}

}  // namespace

bool IsJobVariable(std::string_view name) { return MatchesAny(kOfTheJob, name); }

bool MentionsNativeCpu(std::string_view text) {
  return std::ranges::any_of(Split("-march=native -mcpu=native -mtune=native -xHost", " "),
                             [&](std::string_view flag) { return text.contains(flag); });
}

std::string_view FirstWord(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, IsWordCharacter)};
}

bool MayBeTool(std::string_view path, records::Opener opener, bool with_libraries) {
  if (opener == records::OPENER_KERNEL) return true;
  if (IsLibrary(path)) return with_libraries;
  // clang is its own driver, so it reads files of flags too.
  if (opener == records::OPENER_COMPILER) return path.ends_with(".cfg") || path.ends_with(".rsp");
  const std::string_view name = BaseName(path);
  static const auto kCode = Split(
      ".h .hpp .cuh .tcc .hh .hxx .inl .ipp .c .cc .cpp .cxx .cu .hip .s .S .ii .o .a .bc .gch",
      " ");
  return !std::ranges::contains(kCode, name.substr(std::min(name.rfind('.'), name.size())));
}

std::set<std::string> NamesInScript(std::string_view text, const Strings& names) {
  std::unordered_set<std::string_view> words;
  // The fixed part of a name that is put together, as in ${!SITE_@} or ${language}_FLAGS.
  std::set<std::string_view> starts;
  std::set<std::string_view> ends;
  for (const auto* at = text.begin();
       (at = std::find_if(at, text.end(), IsWordCharacter)) != text.end();) {
    const std::string_view word = FirstWord({at, text.end()});
    words.insert(word);
    if (word.size() > 2 && word.ends_with('_')) starts.insert(word);
    if (word.size() > 2 && word.starts_with('_') && at != text.begin() &&
        std::string_view("}\"'").contains(at[-1]))
      ends.insert(word);
    at += word.size();
  }
  std::set<std::string> found;
  for (const std::string& name : names) {
    bool named =
        name == kNativeCpu ? MentionsNativeCpu(text) : words.contains(AsScriptsSpellIt(name));
    for (size_t at = 0; !named && (at = name.find('_', at + 1)) != std::string::npos;) {
      named = (starts.contains(std::string_view(name).substr(0, at + 1)) ||
               ends.contains(std::string_view(name).substr(at))) &&
              !IsAmbient(name);
    }
    if (named) found.insert(name);
  }
  return found;
}

std::set<std::string> NamesInProgram(std::string_view data, ProgramKind kind,
                                     const Strings& names) {
  // One pass for all names, which stops only where the first two letters of one stand.
  const auto pair_at = [](const char* text) {
    return static_cast<uint16_t>(static_cast<uint8_t>(text[0]) << 8 |
                                 static_cast<uint8_t>(text[1]));
  };
  std::bitset<65536> is_start;
  std::unordered_map<uint16_t, std::vector<std::string_view>> by_start;
  for (const std::string& name : names) {
    // A compiler's own program has kNativeCpu, whether or not it is used.
    if (name.empty() || name == kNativeCpu || !MayCount(name, kind, data.size())) continue;
    is_start[pair_at(name.c_str())] = true;
    by_start[pair_at(name.c_str())].push_back(name);
  }
  std::set<std::string> found;
  for (size_t at = 0; !by_start.empty() && at + 1 < data.size(); ++at) {
    if (!is_start[pair_at(&data[at])]) continue;
    for (const std::string_view name : by_start[pair_at(&data[at])]) {
      if (data.substr(at).starts_with(name) && StandsAsName(data, at, name, kind))
        found.emplace(name);
    }
  }
  return found;
}

Result<std::set<std::string>> NamesInTool(const std::string& path, const Strings& names) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == EACCES) {
    // A program can be executable and not readable. It may read anything.
    std::set<std::string> all(names.begin(), names.end());
    std::erase_if(all, IsAmbient);
    return all;
  }
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0) return FailErrno("cannot open " + path);
  if (auto found = NamesInElf(file, path, names)) return *std::move(found);
  std::string text(std::min<size_t>(info.st_size, kMaxScriptBytes), '\0');
  if (pread(file.get(), text.data(), text.size(), 0) != std::ssize(text))
    return FailErrno("cannot read " + path);
  if (text.starts_with("#!") || !text.contains('\0')) return NamesInScript(text, names);
  return NamesInProgram(
      text, path.ends_with(".pyc") ? ProgramKind::kOfPython : ProgramKind::kOfToolchain, names);
}

}  // namespace opkiln
