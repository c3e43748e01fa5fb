#include <CLI/CLI.hpp>

#include "client/cli/commands.h"
#include "client/rpc/progress_display.h"

namespace opkiln {
namespace {

struct Arguments {
  BuildOptions build;
  std::string op;
  std::string max_size;
  Strings command;
};

void AddTargetOptions(CLI::App& command, Request& request) {
  command
      .add_option("--gpu", request.gpus, "Build for this GPU, such as sm_80 or gfx90a (repeatable)")
      ->type_name("ARCH")
      ->allow_extra_args(false);
  command.add_option("--cpu", request.cpu, "Build for this CPU, such as znver4 or power9")
      ->type_name("NAME");
  command.add_option("--target", request.target_file, "Build for a saved `opkiln fingerprint`")
      ->type_name("FILE");
}

void Define(CLI::App& app, Arguments& args) {
  app.set_version_flag("--version", "opkiln " OPKILN_VERSION);
  app.require_subcommand(1);
  const auto add = [&](const char* name, const char* description, const std::string& example) {
    return app.add_subcommand(name, description)->footer("Example: " + example);
  };
  const auto add_json = [&](CLI::App* command) {
    command->add_flag("--json", args.build.json, "Print one JSON object on each line");
  };

  CLI::App* build =
      add("build", "Build ops and print each library's path", "opkiln build --gpu sm_80 op.toml");
  build->add_option("OP", args.build.ops, "An op.toml, or its folder")->required();
  add_json(build);
  build->add_flag("--dry-run", args.build.request.dry_run, "Print the commands and run none");
  build->add_flag("-v,--verbose", args.build.verbose, "Show the commands that were run");
  AddTargetOptions(*build, args.build.request);

  CLI::App* warm =
      add("warm", "Precompile torch's headers ahead of a job", "opkiln warm deepspeed:cpu_adam");
  warm->add_option("OP", args.build.ops, "As for build. By default, this node's recent ops");
  add_json(warm);
  AddTargetOptions(*warm, args.build.request);

  add("run", "Run a job, with its op builds served by the daemon",
      "opkiln run -- torchrun --nproc-per-node 8 train.py")
      ->add_option("COMMAND", args.command, "The job, after --");
  add_json(add("status", "Show the daemon, its builds and its store", "opkiln status --json"));
  add_json(add("list", "List the ops that were asked for", "opkiln list"));

  CLI::App* doctor =
      add("doctor", "Check this node, and an op, without compiling", "opkiln doctor op.toml");
  doctor->add_option("OP", args.build.ops, "An op.toml, or its folder")->expected(0, 1);
  add_json(doctor);
  AddTargetOptions(*doctor, args.build.request);
  AddTargetOptions(*add("fingerprint", "Print this node's hardware, as --target reads it",
                        "opkiln fingerprint > node.json"),
                   args.build.request);

  CLI::App* gc = add("gc", "Shrink the store, or forget one op", "opkiln gc --max-size 2G");
  CLI::Option* op = gc->add_option("OP", args.op, "The name of an op to forget");
  gc->add_option("--max-size", args.max_size, "Evict down to this size")
      ->type_name("SIZE")
      ->excludes(op);
  add("start", "Start the daemon and print its socket", "opkiln start");
  add("stop", "Stop the daemon", "opkiln stop");
}

Result<int> Dispatch(const std::string& name, const Arguments& args) {
  Package package = TRY(Package::OfThisProgram());
  if (name == "run") return RunCommandWithDropIn(package, args.command);
  const Client client = TRY(Client::Create(std::move(package), ProcessEnvironment()));
  if (name == "build") return BuildCommand(client, args.build);
  if (name == "warm") return WarmCommand(client, args.build);
  if (name == "status") return StatusCommand(client, args.build.json);
  if (name == "list") return ListCommand(client, args.build.json);
  if (name == "doctor") return DoctorCommand(client, args.build);
  if (name == "fingerprint") return FingerprintCommand(client, args.build);
  if (name == "gc") return GcCommand(client, args.op, args.max_size);
  return name == "start" ? StartCommand(client) : StopCommand(client);
}

int Report(const Result<int>& status) {
  if (!status) Say(status.error().message);
  return status.value_or(1);
}

int Main(int argc, char** argv) {
  Arguments args;
  // A job's arguments are not ours to parse.
  if (const Strings words(argv + 1, argv + argc);
      words.size() > 1 && words[0] == "run" && (words[1] == "--" || !words[1].starts_with('-'))) {
    args.command.assign(words.begin() + (words[1] == "--" ? 2 : 1), words.end());
    return Report(Dispatch("run", args));
  }
  CLI::App app("Builds the C++, CUDA and HIP ops of training jobs, once for all ranks.", "opkiln");
  Define(app, args);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const bool unknown = app.get_subcommands().empty() && argc > 1;
    Say((unknown ? "there is no command '" + std::string(argv[1]) + "'" : error.what()) +
        "; see `opkiln " +
        (app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ") +
        "--help`");
    return kUsageError;
  }
  return Report(Dispatch(app.get_subcommands()[0]->get_name(), args));
}

}  // namespace
}  // namespace opkiln

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws only on a wrong definition.
int main(int argc, char** argv) { return opkiln::Main(argc, argv); }
