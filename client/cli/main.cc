#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "client/cli/commands.h"
#include "client/cli/manual.h"
#include "client/cli/output.h"
#include "client/rpc/progress_display.h"
#include "common/base/process.h"

namespace opkiln {
namespace {

// What the subcommands' options are read into.
struct Arguments {
  bool compilers = false;
  BuildOptions build;
  HistoryOptions history;
  StatusOptions status;
  Strings command;
  Strings trusted;
  Strings assignments;
  Strings set_by_flag;
  std::string max_size;
  std::string file;
  std::string python;
  std::string user;
  bool json = false;
  bool available = false;
  bool for_slurm = false;
};

class Definitions {
 public:
  Definitions(CLI::App& app, Arguments& args, const Package& package)
      : app_(app), args_(args), package_(package) {
    app.set_version_flag("--version", "opkiln " OPKILN_VERSION);
    app.require_subcommand(1);
    app.add_option("--set", args.assignments,
                   "Give a setting, over variables and files (repeatable)")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    app.fallthrough();
    DefineBuilding();
    DefineInspecting();
    DefineSharing();
    DefineSetup();
  }

  Result<int> Run(const std::string& name, const Config& config) {
    config_ = &config;
    return actions_.at(name)();
  }

 private:
  CLI::App& Add(const char* name, const char* description, const std::string& example,
                std::function<Result<int>()> action) {
    actions_[name] = std::move(action);
    return *app_.add_subcommand(name, description)->footer("Example: " + example);
  }

  CLI::App& AddWithClient(const char* name, const char* description, const std::string& example,
                          const std::function<Result<int>(const Client&)>& action) {
    return Add(name, description, example, [=, this]() -> Result<int> {
      if (args_.user.empty()) return action(TRY(Client::FromConfig(package_, *config_)));
      // That user has other config files.
      TRY(BecomeUser(args_.user));
      return action(TRY(Client::Create(package_, ProcessEnvironment())));
    });
  }

  CLI::App& Json(CLI::App& command) {
    command.add_flag("--json", args_.json, "Print one JSON object on each line");
    return command;
  }

  CLI::App& Target(CLI::App& command) {
    Request& request = args_.build.request;
    command.add_option("--gpu", request.gpus, "For this GPU, such as sm_80 or gfx90a (repeatable)")
        ->type_name("ARCH")
        ->allow_extra_args(false);
    command.add_option("--cpu", request.cpu, "For this CPU, such as znver4 or power9")
        ->type_name("NAME");
    command.add_option("--target", request.target_file, "For a saved `opkiln fingerprint`")
        ->type_name("FILE");
    return command;
  }

  CLI::App& Filters(CLI::App& command) {
    command.add_option("--job", args_.history.job, "Of this Slurm job")->type_name("ID");
    command.add_option("--since", args_.history.since, "From then on: 2h, or 2027-01-02 14:30")
        ->type_name("TIME");
    command.add_option("--until", args_.history.until, "Up to then")->type_name("TIME");
    return Json(command);
  }

  void DefineBuilding() {
    BuildOptions& options = args_.build;
    CLI::App& build = Target(
        Json(AddWithClient("build", "Build ops and print each library's path",
                           "opkiln build --gpu sm_80 op.toml deepspeed:all",
                           [&](const Client& client) { return BuildCommand(client, options); })));
    build.add_option("OP", options.ops, "An op.toml, a bundled op, or FRAMEWORK:NAME")->required();
    build.add_flag("--dry-run", options.request.dry_run, "Print the commands and run none");
    build.add_flag("-v,--verbose", options.verbose, "Show the commands that were run");

    CLI::App& run = Add("run", "Run a job, with its ops served by the daemon",
                        "opkiln run -- torchrun --nproc-per-node 8 train.py", [&] {
                          return RunCommandWithDropIn(package_, *config_, args_.command,
                                                      options.request.gpus, args_.compilers);
                        });
    run.add_option("COMMAND", args_.command, "The job, after --");
    run.add_flag("--compilers", args_.compilers,
                 "Also serve each compiler and linker that it starts");
    run.add_option("--gpu", options.request.gpus, "Narrow setup.py builds to this GPU (repeatable)")
        ->type_name("ARCH")
        ->allow_extra_args(false);

    Add("cc", "Run a compiler through the daemon, like ccache", "opkiln cc g++ -c a.cpp -o a.o",
        [&]() -> Result<int> {
          args_.command.insert(args_.command.begin(), package_.launcher());
          return std::unexpected(Become(args_.command));
        })
        .add_option("COMMAND", args_.command, "The compiler and its arguments");

    Target(Json(AddWithClient("warm", "Precompile torch's headers ahead of a job",
                              "opkiln warm deepspeed:cpu_adam",
                              [&](const Client& client) { return WarmCommand(client, options); })))
        .add_option("OP", options.ops, "As for build. By default, this node's recent ops");
    Target(Json(AddWithClient(
               "doctor", "Check this node, and an op, without compiling", "opkiln doctor op.toml",
               [&](const Client& client) { return DoctorCommand(client, options); })))
        .add_option("OP", options.ops, "As for build")
        ->expected(0, 1);
    Target(Json(AddWithClient(
        "fingerprint", "Print this node's hardware, for --target", "opkiln fingerprint > node.json",
        [&](const Client& client) { return FingerprintCommand(client, options); })));
  }

  void DefineInspecting() {
    CLI::App& status = Json(AddWithClient(
        "status", "Show the daemon, its builds and its store", "opkiln status --watch",
        [&](const Client& client) { return StatusCommand(client, args_.status); }));
    status.add_flag("--watch", args_.status.watch, "Show it anew each second");
    status
        .add_flag("--prometheus", args_.status.prometheus, "For node_exporter's textfile collector")
        ->excludes("--json", "--watch");
    status.add_option("--user", args_.user, "As root, show this user's")->type_name("NAME");

    HistoryOptions& history = args_.history;
    CLI::App& list =
        Target(Filters(AddWithClient("list", "List the ops that were asked for",
                                     "opkiln list --job 4711", [&](const Client& client) {
                                       return args_.available
                                                  ? AvailableCommand(client, args_.build)
                                                  : ListCommand(client, history);
                                     })));
    list.add_option("OP,--op", history.op, "Only this op, or a group such as triton/")
        ->type_name("NAME");
    list.add_flag("--available", args_.available, "List the ops that can be built by name instead");
    Filters(AddWithClient("why", "Say what made an op build again", "opkiln why cpu_adam",
                          [&](const Client& client) { return WhyCommand(client, history); }))
        .add_option("OP", history.op, "Its name")
        ->required();
    CLI::App& log =
        Filters(AddWithClient("log", "Show a build's commands, output and costs",
                              "opkiln log cpu_adam --trace build.json",
                              [&](const Client& client) { return LogCommand(client, history); }));
    log.add_option("OP", history.op, "Its name")->required();
    log.add_option_function<std::string>(
           "--trace", [&](const std::string& file) { history.trace = file; },
           "Write a timeline for Perfetto")
        ->type_name("FILE")
        ->expected(0, 1);
  }

  void DefineSharing() {
    CLI::App& out = Target(Json(
        AddWithClient("export", "Write built ops to one file",
                      "opkiln export -o ops.opkiln --job 4711", [&](const Client& client) {
                        return ExportCommand(client, args_.build, args_.history.job, args_.file);
                      })));
    out.add_option("OP", args_.build.ops, "As for build, or the name of a stored op");
    out.add_option("-o,--output", args_.file, "The bundle to write")->type_name("FILE")->required();
    out.add_option("--job", args_.history.job, "All that this Slurm job used")->type_name("ID");
    CLI::App& in =
        Json(AddWithClient("import", "Verify a bundle and add its ops", "opkiln import ops.opkiln",
                           [&](const Client& client) {
                             return ImportCommand(client, args_.file, args_.trusted, args_.json);
                           }));
    in.add_option("FILE", args_.file, "The bundle")->required();
    in.add_option("--trust", args_.trusted, "Also trust this public key (repeatable)")
        ->type_name("KEY")
        ->allow_extra_args(false);
    Json(AddWithClient("key", "Print your public key, for others to trust", "opkiln key",
                       [&](const Client& client) { return KeyCommand(client, args_.json); }));
  }

  void DefineSetup() {
    CLI::App& gc = AddWithClient(
        "gc", "Shrink the store, or forget one op", "opkiln gc --max-size 2G",
        [&](const Client& client) { return GcCommand(client, args_.history.op, args_.max_size); });
    CLI::Option* op =
        gc.add_option("OP", args_.history.op, "An op to forget, or a group such as triton/");
    gc.add_option("--max-size", args_.max_size, "Evict down to this size")
        ->type_name("SIZE")
        ->excludes(op);
    Json(Add("config", "Show each setting and where it came from", "opkiln config",
             [&] { return ConfigCommand(*config_, args_.set_by_flag, args_.json); }));
    const auto add_switch = [&](const char* name, const char* description) {
      Add(name, description, std::string("opkiln ") + name + " --python /opt/venv/bin/python",
          [=, this] { return EnableCommand(package_, name, args_.python); })
          .add_option("--python", args_.python, "By default, the first on PATH")
          ->type_name("PROGRAM");
    };
    add_switch("enable", "Turn the drop-in on for a Python environment");
    add_switch("disable", "Turn it off again");
    Add("env", "Print the variables that turn the drop-in on", "eval \"$(opkiln env)\"", [&] {
      return EnvCommand(package_, *config_, args_.for_slurm);
    }).add_flag("--slurm", args_.for_slurm, "As a Slurm task prolog prints them");
    AddWithClient("start", "Start the daemon and print its socket", "opkiln start", StartCommand);
    AddWithClient("stop", "Stop the daemon", "opkiln stop", StopCommand);
    const auto print = [&](std::string (*make)(const CLI::App&)) {
      return [=, this] {
        PrintLine(make(app_));
        return 0;
      };
    };
    Add("completion", "Print completion for bash and zsh", "eval \"$(opkiln completion)\"",
        print(Completion));
    Add("manual", "Print the manual page", "opkiln manual | man -l -", print(ManualPage));
  }

  CLI::App& app_;
  Arguments& args_;
  const Package& package_;
  const Config* config_ = nullptr;  // Set by Run(), since --set changes the variables.
  std::map<std::string, std::function<Result<int>()>> actions_;
};

// Moves the job of `opkiln run`, or the compiler call of `opkiln cc`, into `command`, so that its
// options are not parsed as opkiln's. Returns opkiln's own arguments.
Strings SplitOffCommand(Strings words, Strings& command) {
  size_t at = 0;
  const auto skip_options = [&] {
    while (at < words.size() && words[at].starts_with('-') && words[at] != "--")
      at += words[at] == "--set" || words[at] == "--gpu" ? 2 : 1;
  };
  skip_options();
  if (at >= words.size() || (words[at] != "run" && words[at] != "cc")) return words;
  ++at;
  skip_options();
  if (at >= words.size()) return words;
  command.assign(words.begin() + static_cast<ptrdiff_t>(at) + (words[at] == "--" ? 1 : 0),
                 words.end());
  words.resize(at);
  return words;
}

Result<int> Main(const Strings& words) {
  const Package package = TRY(Package::OfThisProgram());
  Arguments args;
  CLI::App app("Builds the C++, CUDA and HIP ops of training jobs, once for all ranks.", "opkiln");
  Definitions definitions(app, args, package);
  Strings ours = SplitOffCommand(words, args.command);
  std::ranges::reverse(ours);
  try {
    app.parse(ours);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const Strings rest = app.remaining();
    std::string problem = error.what();
    if (chosen.empty() && !rest.empty()) {
      std::vector<std::string_view> names;
      for (const CLI::App* command : std::as_const(app).get_subcommands({}))
        names.emplace_back(command->get_name());
      const Suggestion nearest = Nearest(rest[0], names);
      problem = "there is no command '" + rest[0] + "'" +
                (nearest.is_close ? " (did you mean " + std::string(nearest.word) + "?)" : "");
    }
    Say(problem + "; see `opkiln " + (chosen.empty() ? "" : chosen[0]->get_name() + " ") +
        "--help`");
    return kUsageError;
  }
  for (const std::string& assignment : args.assignments)
    args.set_by_flag.push_back(TRY(ApplyFlag(assignment)));
  const Config config(ProcessEnvironment());
  ComplainOfConfig(config);
  args.build.json = args.history.json = args.status.json = args.json;
  return definitions.Run(app.get_subcommands()[0]->get_name(), config);
}

}  // namespace
}  // namespace opkiln

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws only on a wrong definition.
int main(int argc, char** argv) {
  const opkiln::Result<int> status = opkiln::Main({argv + 1, argv + argc});
  if (!status) opkiln::Say(status.error().message);
  return status.value_or(1);
}
