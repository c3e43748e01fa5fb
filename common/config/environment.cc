#include "common/config/environment.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <unordered_map>

#include "common/base/files.h"

namespace opkiln {
namespace {

enum class Form : std::uint8_t { kText, kCommand, kPaths };

struct Variables {
  Role role;
  Form form;
  std::string_view patterns;  // Names, or prefixes that end in '*'.
};

// Prefixes are safe only where no launcher puts a rank or a job id under them,
// which rules out OMPI_*, MPICH_* and I_MPI_*.
constexpr auto kAllowList = std::to_array<Variables>({
    {Role::kSearch, Form::kPaths, "PATH LD_LIBRARY_PATH"},
    {Role::kNone, Form::kText, "PE_HOSTFILE"},  // Grid Engine's, and new for each job.
    {Role::kCompiler, Form::kPaths,
     "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH COMPILER_PATH LD_RUN_PATH "
     "PKG_CONFIG_PATH"},
    {Role::kCompiler, Form::kText,
     "GCC_EXEC_PREFIX SOURCE_DATE_EPOCH CCC_OVERRIDE_OPTIONS CONDA_BUILD_SYSROOT "
     "NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS "
     "HIPCC_COMPILE_FLAGS_APPEND HIPCC_LINK_FLAGS_APPEND HIP_CLANG_PATH HIP_DEVICE_LIB_PATH "
     "DEVICE_LIB_PATH HIP_PATH "
     "OMPI_CC OMPI_CXX OMPI_CPPFLAGS OMPI_CFLAGS OMPI_CXXFLAGS OMPI_LDFLAGS OMPI_LIBS "
     "OPAL_PREFIX MPICH_CC MPICH_CXX I_MPI_CC I_MPI_CXX I_MPI_ROOT "
     "PE_* CRAY_* CRAYPE_* GCC_PATH GCC_VERSION GNU_VERSION SPACK_* "
     "NIX_CC* NIX_BINTOOLS* NIX_CFLAGS* NIX_LDFLAGS* NIX_HARDENING*"},
    {Role::kLookup, Form::kCommand,
     "CXX CC NVCC_CCBIN PYTORCH_NVCC CUDA_HOME CUDA_PATH ROCM_HOME ROCM_PATH CONDA_PREFIX "
     "VIRTUAL_ENV"},
    {Role::kLookup, Form::kText,
     "TORCH_CUDA_ARCH_LIST PYTORCH_ROCM_ARCH MAX_JOBS DS_SKIP_CUDA_CHECK OPKILN_PASS_ENV "
     "OPKILN_KEEP_ARCH_LIST OPKILN_PRECOMPILE OPKILN_DEBUG_INFO OPKILN_ROOTS "
     "HSA_OVERRIDE_GFX_VERSION HSA_OVERRIDE_GFX_VERSION_* CUDA_FORCE_PTX_JIT"},
    {Role::kPython, Form::kPaths, "PYTHONPATH"},
    {Role::kPython, Form::kText,
     "HOME PYTHONHOME PYTHONUSERBASE PYTHONNOUSERSITE PYENV_ROOT PYENV_VERSION CUDNN_HOME "
     "CUDNN_PATH CUDA_INC_PATH"},
});

bool Matches(std::string_view pattern, std::string_view name) {
  if (pattern.ends_with('*')) return name.starts_with(pattern.substr(0, pattern.size() - 1));
  return pattern.starts_with('*') ? name.ends_with(pattern.substr(1)) : name == pattern;
}

// An index of the allow-list, since the client and the daemon both look up every variable of every
// request.
struct Patterns {
  Patterns() {
    for (const Variables& row : kAllowList) {
      for (const auto pattern : Split(row.patterns, " ")) {
        if (pattern.ends_with('*')) {
          prefixes.emplace_back(pattern, &row);
        } else {
          names.emplace(pattern, &row);
        }
      }
    }
  }

  static const Patterns& Get() {
    static const auto* const kPatterns = new Patterns;
    return *kPatterns;
  }

  std::unordered_map<std::string_view, const Variables*> names;
  std::vector<std::pair<std::string_view, const Variables*>> prefixes;
};

const Variables* Find(std::string_view name) {
  const Patterns& patterns = Patterns::Get();
  if (const auto row = patterns.names.find(name); row != patterns.names.end()) return row->second;
  for (const auto& [pattern, row] : patterns.prefixes) {
    if (Matches(pattern, name)) return row;
  }
  return nullptr;
}

// Makes paths absolute, since compilers do not run in the client's working folder. An empty entry
// in a list would mean that folder and is nearly always a slip, so it is dropped.
std::string WithAbsolutePaths(const std::string& value, Form form) {
  if (form == Form::kPaths) {
    Strings entries;
    for (const auto entry : Split(value, ":")) entries.push_back(Absolute(entry));
    return Join(entries, ":");
  }
  const size_t slash = value.find('/');
  if (form == Form::kCommand && slash != 0 && slash < value.find(' ')) {
    return Absolute(".") + "/" + value;
  }
  return value;
}

}  // namespace

Environment ProcessEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::string_view Get(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::string_view() : found->second;
}

Strings Assignments(const Environment& environment) {
  Strings assignments;
  for (const auto& [name, value] : environment) assignments.push_back(name + "=" + value);
  return assignments;
}

Role RoleOf(std::string_view name, const Environment& environment) {
  const Variables* row = Find(name);
  if (row != nullptr && row->role == Role::kSearch) return Role::kSearch;
  if (MatchesAny(Get(environment, "OPKILN_PASS_ENV"), name)) return Role::kCompiler;
  return row == nullptr ? Role::kNone : row->role;
}

Environment AllowedVariables(const Environment& environment) {
  Environment allowed;
  for (const auto& [name, value] : environment) {
    if (RoleOf(name, environment) == Role::kNone) continue;
    const Variables* row = Find(name);
    allowed.emplace(name, WithAbsolutePaths(value, row == nullptr ? Form::kText : row->form));
  }
  return allowed;
}

bool MatchesAny(std::string_view patterns, std::string_view name) {
  return std::ranges::any_of(Split(patterns, ", "),
                             [&](auto pattern) { return Matches(pattern, name); });
}

bool IsListedByName(std::string_view name) { return Patterns::Get().names.contains(name); }

bool IsOwnVariable(std::string_view name) {
  return name.starts_with("OPKILN_") || name.starts_with("PYTHON_OPKILN_");
}

Strings PathList(const Environment& environment, std::string_view name) {
  Strings entries;
  for (const auto entry : Split(Get(environment, name), ":")) {
    if (entry.starts_with('/')) entries.push_back(Absolute(entry, "/"));
  }
  return entries;
}

std::string Which(const std::string& name, const Environment& environment) {
  if (name.contains('/')) return Absolute(name);
  for (const auto folder : Split(Get(environment, "PATH"), ":")) {
    std::string path = Absolute(name, Absolute(folder));
    struct stat info{};
    if (stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) && access(path.c_str(), X_OK) == 0)
      return path;
  }
  return "";
}

}  // namespace opkiln
