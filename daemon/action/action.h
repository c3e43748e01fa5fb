#ifndef OPKILN_DAEMON_ACTION_ACTION_H_
#define OPKILN_DAEMON_ACTION_ACTION_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/config/environment.h"
#include "daemon/action/path_map.h"
#include "daemon/base/digest.h"
#include "records.pb.h"

namespace opkiln {

// One argument of a command. The numbers of both enums are stored.
struct Arg {
  enum class Type : uint8_t {
    kText,    // It may hold paths, as "-I/usr/include" does.
    kPath,    // A file of the node, absolute or from the action's working folder.
    kInput,   // A name among the action's `files` or `blobs`.
    kOutput,  // A name in the scratch folder that the command writes.
  };
  // Marks the arguments that a rewrite of a compiler call has to find.
  enum class Role : uint8_t { kNone, kMode, kSource, kLanguage };

  // NOLINTBEGIN(google-explicit-constructor): argument lists read best as plain strings.
  Arg(std::string text, Type type = Type::kText, Role role = Role::kNone)
      : text(std::move(text)), type(type), role(role) {}
  Arg(const char* text) : text(text) {}
  // NOLINTEND(google-explicit-constructor)

  static Arg Path(std::string path) { return {std::move(path), Type::kPath}; }
  static Arg Input(std::string name) { return {std::move(name), Type::kInput}; }
  static Arg Output(std::string name) { return {std::move(name), Type::kOutput}; }
  // An argument that cannot change the output, such as a number of threads.
  static Arg Unkeyed(std::string text);

  bool in_scratch() const { return type == Type::kInput || type == Type::kOutput; }

  std::string text;
  Type type = Type::kText;
  Role role = Role::kNone;
  bool keyed = true;
};

// One command and its outputs. Compiles, links and probes are all actions, and caching, merging
// and scheduling know nothing else. Each runs with an empty scratch folder of its own.
//
// The key holds all that the command is given, except for the files that it finds by itself. Those
// are traced, and checked by manifest. So a key leads to several runs, and the one whose manifest
// matches the files is the result. Hashing preprocessed text instead would cost a second on each
// hit.
struct Action {
  // The numbers of both enums are stored.
  enum class Kind : uint8_t { kProbe, kPythonProbe, kCompile, kLink, kHeader };
  // The compiler, where opkiln knows its options.
  enum class Tool : uint8_t { kOther, kGcc, kClang, kNvcc, kNvccOnGcc, kHipcc };
  static constexpr size_t kKinds = 5;

  Kind kind = Kind::kProbe;
  Tool tool = Tool::kOther;
  std::string label;   // For people, and not in the key: "compiling kernel.cu".
  std::string source;  // The source file. A running command starts over if it is edited.
  std::vector<Arg> argv;
  std::string directory;  // The working folder. Empty for the scratch folder.
  Environment environment;
  std::map<std::string, std::string> files;    // Written to the scratch folder.
  std::map<std::string, records::Blob> blobs;  // Stored files, linked into that folder.
  // The names of the outputs in the scratch folder. A command that succeeds must write the first.
  // The others are stored if it writes them.
  Strings outputs;
  // The CPU that the action builds for. It is in the key because a wrapper or a response file may
  // ask for `native` where no flag shows it.
  std::string hardware;
  PathMap paths;
  // The roots whose folders are known to affect the result, each with the reason.
  std::map<std::string, std::string> pinned_roots;
  // The roots whose folders the compiler is to replace by their names in its output.
  RootNames mapped_roots;
  // Those of `mapped_roots` that get no prefix map, because the code or a debugger needs their real
  // paths. This depends on the files, so it is not in the key. It is a guess until the command has
  // run.
  RootNames real_roots;
  // Whether the program pastes the scratch folder's path into shell commands.
  bool uses_shell = false;
  // Whether the command is likely to read thousands of headers.
  bool is_large = false;
  // Whether the command runs in place of a launcher's call. It must then do no more than write its
  // outputs and print. If it does more, the launcher runs the plain command instead.
  bool for_launcher = false;
  // Whether that call's arguments are its caller's own. It then has no `outputs`. The runner
  // redirects what it writes, and the run lists that as its effects.
  bool as_given = false;
  // The digests of inputs that are in the key as well as in the manifest, by their paths. Links and
  // generated sources would otherwise crowd one key with the runs of many different inputs.
  std::map<std::string, std::string> keyed_files;

  void Add(const Strings& args) { argv.insert(argv.end(), args.begin(), args.end()); }
  bool is_probe() const { return kind == Kind::kProbe || kind == Kind::kPythonProbe; }
  bool is_nvcc() const { return tool == Tool::kNvcc || tool == Tool::kNvccOnGcc; }
  bool runs_gcc() const { return tool == Tool::kGcc || tool == Tool::kNvccOnGcc; }
  bool is_gpu_compiler() const { return is_nvcc() || tool == Tool::kHipcc; }
  // Whether the command runs with a prefix map for that root.
  bool Maps(const std::string& root) const {
    return mapped_roots.contains(root) && !real_roots.contains(root);
  }
  // Empty for a command that only prints.
  std::string main_output() const { return outputs.empty() ? "" : outputs[0]; }

  // Returns the tags and values that Key() hashes. Comparing them tells why two keys differ.
  std::vector<std::pair<std::string, std::string>> Fields() const;
  Digest Key() const;
  // Returns the command quoted for a shell, with scratch files by their bare names.
  std::string CommandLine() const;

  // The serial form, which keeps every member.
  records::Action ToRecord() const;
  static Action FromRecord(const records::Action& record);
};

// The variables of `environment` that have this role.
Environment VariablesFor(Role role, const Environment& environment);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ACTION_ACTION_H_
