// `opkiln run --compilers` preloads this library into a build's programs. Where one of them starts
// a compiler or a linker, the library starts the launcher with that command instead.
//
// A folder of wrappers on PATH was rejected. It would miss the absolute paths that CMake and Meson
// write into their build files, and a configure step would record the wrappers' paths.
//
// The functions run after vfork(), so they must not allocate.

#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "common/base/program_names.h"

namespace opkiln {
namespace {

using Arguments = char* const*;

// The launcher lies beside this library.
std::array<char, PATH_MAX> launcher;

__attribute__((constructor)) void FindLauncher() {
  constexpr std::string_view kName = "opkiln-cc";
  Dl_info self{};
  // The launcher's own plain command must not come back to it.
  if (kName == program_invocation_short_name || dladdr(launcher.data(), &self) == 0) return;
  const size_t folder = std::string_view(self.dli_fname).rfind('/') + 1;
  if (folder + kName.size() >= launcher.size()) return;
  std::ranges::copy(kName, std::copy_n(self.dli_fname, folder, launcher.begin()));
}

const char* NameOf(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash == nullptr ? path : slash + 1;
}

// Whether execvp() would find a program of that name.
bool IsOnPath(std::string_view name) {
  for (const char* rest = getenv("PATH"); rest != nullptr && *rest != '\0';) {
    const size_t size = std::strcspn(rest, ":");
    std::array<char, PATH_MAX> path{};
    if (size + name.size() + 1 >= path.size()) return false;
    std::ranges::copy(name, std::fill_n(std::copy_n(rest, size, path.begin()), 1, '/'));
    if (access(path.data(), X_OK) == 0) return true;
    rest += size + (rest[size] == ':' ? 1 : 0);
  }
  return false;
}

// A call that would fail is left alone, since its caller may then try the next folder on PATH.
bool IsForLauncher(const char* program, Arguments argv, bool searches) {
  if (launcher[0] == '\0' || argv == nullptr || argv[0] == nullptr ||
      !(IsCompilerDriver(program) || IsLinker(program)) ||
      std::strcmp(NameOf(program), NameOf(argv[0])) != 0)
    return false;
  return NameOf(program) == program ? searches && IsOnPath(program) : access(program, X_OK) == 0;
}

// Returns `start(program, argv)`, with the launcher ahead of a compiler.
int Intercept(const char* program, Arguments argv, bool searches, const auto& start) {
  if (!IsForLauncher(program, argv, searches)) return start(program, argv);
  size_t count = 0;
  while (argv[count] != nullptr) ++count;
  auto* with_launcher = static_cast<const char**>(alloca((count + 2) * sizeof(char*)));
  with_launcher[0] = launcher.data();
  with_launcher[1] = program;
  std::copy_n(argv + 1, count, with_launcher + 2);
  return start(launcher.data(), const_cast<Arguments>(with_launcher));
}

template <typename Function>
Function* Next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int Exec(const char* name, const char* program, Arguments argv, Arguments variables,
         bool searches) {
  return Intercept(program, argv, searches, [&](const char* path, Arguments words) {
    return Next<int(const char*, Arguments, Arguments)>(name)(path, words, variables);
  });
}

using Actions = const posix_spawn_file_actions_t*;
using Attributes = const posix_spawnattr_t*;

int Spawn(const char* name, pid_t* pid, const char* program, Actions actions, Attributes attributes,
          Arguments argv, Arguments variables, bool searches) {
  return Intercept(program, argv, searches, [&](const char* path, Arguments words) {
    return Next<int(pid_t*, const char*, Actions, Attributes, Arguments, Arguments)>(name)(
        pid, path, actions, attributes, words, variables);
  });
}

}  // namespace

// These have other names in C++, so that they do not conflict with the C library's declarations.
#pragma GCC visibility push(default)
extern "C" {
int InterceptExecv(const char*, Arguments) __asm__("execv");
int InterceptExecve(const char*, Arguments, Arguments) __asm__("execve");
int InterceptExecvp(const char*, Arguments) __asm__("execvp");
int InterceptExecvpe(const char*, Arguments, Arguments) __asm__("execvpe");
int InterceptSpawn(pid_t*, const char*, Actions, Attributes, Arguments,
                   Arguments) __asm__("posix_spawn");
int InterceptSpawnp(pid_t*, const char*, Actions, Attributes, Arguments,
                    Arguments) __asm__("posix_spawnp");
const char* SanitizerOptions() __asm__("__asan_default_options");
}
#pragma GCC visibility pop

int InterceptExecv(const char* program, Arguments argv) {
  return Exec("execve", program, argv, environ, /*searches=*/false);
}
int InterceptExecve(const char* program, Arguments argv, Arguments variables) {
  return Exec("execve", program, argv, variables, /*searches=*/false);
}
int InterceptExecvp(const char* program, Arguments argv) {
  return Exec("execvpe", program, argv, environ, /*searches=*/true);
}
int InterceptExecvpe(const char* program, Arguments argv, Arguments variables) {
  return Exec("execvpe", program, argv, variables, /*searches=*/true);
}
int InterceptSpawn(pid_t* pid, const char* program, Actions actions, Attributes attributes,
                   Arguments argv, Arguments variables) {
  return Spawn("posix_spawn", pid, program, actions, attributes, argv, variables,
               /*searches=*/false);
}
int InterceptSpawnp(pid_t* pid, const char* program, Actions actions, Attributes attributes,
                    Arguments argv, Arguments variables) {
  return Spawn("posix_spawnp", pid, program, actions, attributes, argv, variables,
               /*searches=*/true);
}

// A program that gcc built with AddressSanitizer would refuse to start behind a preloaded library.
const char* SanitizerOptions() { return "verify_asan_link_order=0"; }

}  // namespace opkiln
