#ifndef OPKILN_DAEMON_ACTION_ACTION_GRAPH_H_
#define OPKILN_DAEMON_ACTION_ACTION_GRAPH_H_

#include <optional>
#include <string>
#include <vector>

#include "daemon/action/action.h"

namespace opkiln {

struct GraphKey {
  // The key under which the whole graph's runs are stored. So a library can be found again, here or
  // on another node, without any of its objects.
  Digest exact;
  // Equal for graphs that differ only in the folders of their paths.
  Digest without_folders;
  Strings paths;  // The arguments and variables that name those folders.
};

// The actions of one request. The outputs of the last one are its result.
struct ActionGraph {
  // Gives a node the output of an earlier one, under a name among its action's `blobs`. Until that
  // node has run, the blob there is empty.
  struct Edge {
    size_t from = 0;
    std::string output;
    std::string input;
  };
  struct Node {
    Action action;
    std::vector<Edge> edges;
  };

  // At least one, all with the same roots.
  std::vector<Node> nodes;
  // The key of the same graph without roots, under which opkiln 0.3.0 and earlier stored it.
  std::optional<GraphKey> literal_key;

  const PathMap& paths() const { return nodes[0].action.paths; }
};

GraphKey KeyOf(const ActionGraph& graph);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ACTION_ACTION_GRAPH_H_
