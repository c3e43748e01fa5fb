#include "daemon/frontend/op_frontend.h"

#include "common/base/files.h"
#include "daemon/base/secrets.h"
#include "daemon/frontend/diagnostics.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/roots.h"
#include "daemon/paths/run_paths.h"
#include "daemon/probe/resolve.h"
#include "daemon/probe/symbol_versions.h"
#include "daemon/store/layout.h"
#include "daemon/toolchain/commands.h"

namespace opkiln {
namespace {

std::string ConcealedCommand(const Action& action) {
  Secrets secrets;
  for (const Arg& arg : action.argv) secrets.AddFrom(arg.text);
  return secrets.Conceal(action.CommandLine());
}

// Returns the deepest folder that holds hipify's files and the include folders that lead to them.
std::string TranslatedRoot(const ResolvedOp& resolved) {
  Strings include_dirs = ValuesOf(resolved.cxx_options, Meaning::kIncludeDir);
  Append(include_dirs, ValuesOf(resolved.gpu_options, Meaning::kIncludeDir));
  Append(include_dirs, resolved.op.include_dirs());
  std::string root;
  for (const auto& [path, text] : resolved.translated) {
    // An #include may go up from there.
    if (text.contains("../") || path.contains("/../") || !path.starts_with('/')) return "/";
    root = CommonFolder(DirName(path), root.empty() ? path : root);
  }
  for (const std::string& folder : include_dirs) {
    if (folder.contains("..")) return "/";
    if (!root.empty() && IsWithin(root, Absolute(folder, "/"))) root = Absolute(folder, "/");
  }
  return root.empty() ? "/" : root;
}

// Removes from the op's commands what would tie them to one place, apart from the roots.
ResolvedOp Portable(ResolvedOp resolved, const std::string& empty_folder) {
  if (resolved.cxx.family == Compiler::Family::kOther) return resolved;
  // Outside conda, an empty folder is searched in place of conda's. The manifest then has each name
  // that would have been looked for there, so the result can serve a conda environment too.
  if (resolved.conda_include_dir.empty())
    resolved.conda_include_dir = resolved.fallback_include_dirs.emplace_back(empty_folder);
  resolved.translated_root = TranslatedRoot(resolved);
  return resolved;
}

Result<ActionGraph> GraphOf(const ResolvedOp& resolved) {
  ActionGraph graph;
  std::vector<records::Blob> objects;
  for (Action& compile : TRY(PlanCompiles(resolved))) {
    objects.emplace_back().set_name(compile.main_output());
    graph.nodes.push_back({std::move(compile)});
  }
  ActionGraph::Node link{PlanLink(resolved, objects)};
  // The link's inputs are the objects, in their order.
  for (const Arg& arg : link.action.argv) {
    const size_t next = link.edges.size();
    if (arg.type == Arg::Type::kInput) link.edges.push_back({next, objects[next].name(), arg.text});
  }
  graph.nodes.push_back(std::move(link));
  return graph;
}

}  // namespace

Result<ActionGraph> OpFrontend::Plan(Hardware& hardware, const ProbeContext& context) {
  v1::Op op = TRY(ReadOp(request_, context.fs));
  name_ = op.name();
  for (const std::string& input : request_.alias().inputs())
    context.fs.Record(Absolute(input, "/"), records::USE_READ);
  notes_.clear();
  resolved_ = TRY(Resolve(std::move(op), hardware, context, notes_));
  is_for_another_node_ = hardware.is_elsewhere();
  libc_ = hardware.libc();
  const GraphKey literal_key = KeyOf(TRY(GraphOf(resolved_)));

  const ResolvedOp portable = Portable(resolved_, EmptyFolder(store_.folder()));
  ActionGraph graph = TRY(GraphOf(portable));
  std::vector<Action*> actions;
  for (ActionGraph::Node& node : graph.nodes) actions.push_back(&node.action);
  Relocate(actions,
           {.toolkit = portable.toolkit.root,
            .conda_include = portable.conda_include_dir,
            .takes_prefix_maps =
                portable.cxx.takes_prefix_maps() && portable.gpu_host.takes_prefix_maps(),
            .takes_source_names = portable.toolkit.takes_source_names()},
           context);
  if (!graph.paths().empty()) graph.literal_key = literal_key;
  paths_ = graph.paths();
  has_open_run_paths_ = HasOpenRunPaths(graph.nodes.back().action);
  return graph;
}

Result<ActionResult> OpFrontend::Localized(ActionResult result) {
  if (!has_open_run_paths_ || !result.run.has_output()) return result;
  records::Blob& library = *result.run.mutable_output();
  library = TRY(store_.AddBlob(WithRunPaths(TRY(ReadFile(store_.blobs().PathOf(library))), paths_),
                               library, result.pins));
  return result;
}

void OpFrontend::Respond(const GraphResult& graph, const ActionResult& /*result*/,
                         v1::Result report, const Requester& /*requester*/, RecordingFileSystem& fs,
                         Answer answer) {
  const GraphStep* failed = graph.failed();
  answer(failed != nullptr ? Explain(*failed) : CheckLibrary(std::move(report), fs));
}

Result<v1::Result> OpFrontend::Explain(const GraphStep& failed) {
  const std::string& log = failed.result.run.log();
  const std::string log_path =
      TRY(store_.SaveLog(name_ + "-" + ShortHex(failed.action.Key().bytes()).substr(0, 8),
                         ConcealedCommand(failed.action) + "\n" + log));
  return Fail(Code::kCompile, ExplainFailure(failed.action, resolved_, log, log_path));
}

Result<v1::Result> OpFrontend::CheckLibrary(v1::Result report, RecordingFileSystem& fs) {
  // The caller's libstdc++ says nothing about a program, or about another node.
  const bool loads_here =
      !is_for_another_node_ && !resolved_.op.executable() && request_.libstdcxx().starts_with('/');
  if (loads_here) fs.Record(request_.libstdcxx(), records::USE_READ);
  TRY(CheckRuntimeFits(report.path(), loads_here ? request_.libstdcxx() : "",
                       request_.target().file().empty() ? "" : libc_));
  if (report.outcome() == v1::OUTCOME_BUILT) {
    for (const std::string& note : notes_) report.add_notes(name_ + ": " + note);
  }
  return report;
}

}  // namespace opkiln
