#include "daemon/action/action_graph.h"

#include <algorithm>

namespace opkiln {
namespace {

// Whether the last node takes the main output of each other one, in their order, as a link does.
bool IsFanIn(const ActionGraph& graph) {
  const std::vector<ActionGraph::Edge>& edges = graph.nodes.back().edges;
  if (edges.size() + 1 != graph.nodes.size()) return false;
  for (size_t i = 0; i < edges.size(); ++i) {
    const ActionGraph::Node& node = graph.nodes[i];
    if (!node.edges.empty() || edges[i].from != i || edges[i].output != node.action.main_output())
      return false;
  }
  return true;
}

}  // namespace

GraphKey KeyOf(const ActionGraph& graph) {
  Hasher exact;
  Hasher without_folders;
  exact.Field("plan", "1");
  Strings paths;
  // The edges of a fan-in graph stay out of the key, so that stored keys remain valid. The link's
  // arguments already give the order of its inputs.
  const bool edges_count = !IsFanIn(graph);
  for (const auto& [action, edges] : graph.nodes) {
    exact.Add(action.Key().bytes());
    for (const ActionGraph::Edge& edge : edges) {
      if (edges_count) exact.Field(std::to_string(edge.from), edge.output).Field("as", edge.input);
    }
    for (const auto& [tag, value] : action.Fields()) {
      const size_t slash =
          tag.starts_with("file ") || (action.for_launcher && tag.starts_with("object "))
              ? std::string::npos
              : value.find('/');
      if (slash == std::string::npos || (!action.paths.empty() && value.contains("${"))) {
        without_folders.Field(tag, value);
        continue;
      }
      without_folders.Field(tag, value.substr(0, slash));
      // A variable keeps its name, by which the history knows whether it may show the value.
      const std::string path =
          tag.starts_with("variable ") ? std::string(After(tag, " ")) + "=" + value : value;
      if (!std::ranges::contains(paths, path)) paths.push_back(path);
    }
  }
  return {exact.Finish(), without_folders.Finish(), std::move(paths)};
}

}  // namespace opkiln
