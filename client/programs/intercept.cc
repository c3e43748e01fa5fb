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
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "common/base/program_names.h"

namespace opkiln {
namespace {

using Arguments = char* const*;
using PathBuffer = std::array<char, PATH_MAX>;

// The launcher lies beside this library.
PathBuffer launcher;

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

// Finds the program as execvp() does, and returns whether there is one.
bool FindOnPath(std::string_view name, PathBuffer& path) {
  for (const char* rest = getenv("PATH"); rest != nullptr && *rest != '\0';) {
    const size_t size = std::strcspn(rest, ":");
    if (size == 0 || size + name.size() + 1 >= path.size()) return false;
    *std::ranges::copy(name, std::fill_n(std::copy_n(rest, size, path.begin()), 1, '/')).out = '\0';
    if (access(path.data(), X_OK) == 0) return true;
    rest += size + (rest[size] == ':' ? 1 : 0);
  }
  return false;
}

// Returns the path of the compiler that the call would start, or null for any other call. One that
// would fail is left alone too, since its caller may then try the next folder on PATH.
const char* CompilerOf(const char* program, Arguments argv, bool searches, PathBuffer& found) {
  if (launcher[0] == '\0' || argv == nullptr || argv[0] == nullptr ||
      !(IsCompilerDriver(program) || IsLinker(program)) ||
      std::strcmp(NameOf(program), NameOf(argv[0])) != 0)
    return nullptr;
  if (NameOf(program) != program) return access(program, X_OK) == 0 ? program : nullptr;
  return searches && FindOnPath(program, found) ? found.data() : nullptr;
}

// Returns `start(program, argv)`, with the launcher ahead of a compiler.
int Intercept(const char* program, Arguments argv, bool searches, const auto& start) {
  PathBuffer found;
  const char* compiler = CompilerOf(program, argv, searches, found);
  if (compiler == nullptr) return start(program, argv);
  size_t count = 0;
  while (argv[count] != nullptr) ++count;
  auto* with_launcher = static_cast<const char**>(alloca((count + 2) * sizeof(char*)));
  with_launcher[0] = launcher.data();
  with_launcher[1] = compiler;
  std::copy_n(argv + 1, count, with_launcher + 2);
  return start(launcher.data(), const_cast<Arguments>(with_launcher));
}

using Actions = const posix_spawn_file_actions_t*;
using Attributes = const posix_spawnattr_t*;

// Returns the C library's function. They are looked up when this library is loaded, since dlsym()
// takes a lock, but the constructor of another library may need one sooner.
enum class Original : uint8_t { kExecve, kExecvpe, kSpawn, kSpawnp };
void* Find(Original function) {
  constexpr std::array kNames = {"execve", "execvpe", "posix_spawn", "posix_spawnp"};
  static std::array<void*, kNames.size()> found;
  const auto number = static_cast<size_t>(function);
  if (found[number] == nullptr) found[number] = dlsym(RTLD_NEXT, kNames[number]);
  return found[number];
}

__attribute__((constructor)) void FindOriginals() {
  using enum Original;
  for (const Original function : {kExecve, kExecvpe, kSpawn, kSpawnp}) Find(function);
}

int Exec(const char* program, Arguments argv, Arguments variables, bool searches) {
  auto* exec =
      reinterpret_cast<decltype(&execve)>(Find(searches ? Original::kExecvpe : Original::kExecve));
  return Intercept(program, argv, searches,
                   [&](const char* path, Arguments words) { return exec(path, words, variables); });
}

int Spawn(pid_t* pid, const char* program, Actions actions, Attributes attributes, Arguments argv,
          Arguments variables, bool searches) {
  auto* spawn = reinterpret_cast<decltype(&posix_spawn)>(
      Find(searches ? Original::kSpawnp : Original::kSpawn));
  return Intercept(program, argv, searches, [&](const char* path, Arguments words) {
    return spawn(pid, path, actions, attributes, words, variables);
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
  return Exec(program, argv, environ, /*searches=*/false);
}
int InterceptExecve(const char* program, Arguments argv, Arguments variables) {
  return Exec(program, argv, variables, /*searches=*/false);
}
int InterceptExecvp(const char* program, Arguments argv) {
  return Exec(program, argv, environ, /*searches=*/true);
}
int InterceptExecvpe(const char* program, Arguments argv, Arguments variables) {
  return Exec(program, argv, variables, /*searches=*/true);
}
int InterceptSpawn(pid_t* pid, const char* program, Actions actions, Attributes attributes,
                   Arguments argv, Arguments variables) {
  return Spawn(pid, program, actions, attributes, argv, variables,
               /*searches=*/false);
}
int InterceptSpawnp(pid_t* pid, const char* program, Actions actions, Attributes attributes,
                    Arguments argv, Arguments variables) {
  return Spawn(pid, program, actions, attributes, argv, variables,
               /*searches=*/true);
}

// A program that gcc built with AddressSanitizer would refuse to start behind a preloaded library.
const char* SanitizerOptions() { return "verify_asan_link_order=0"; }

}  // namespace opkiln
