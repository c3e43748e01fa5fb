// Describes a graph's result to people. No I/O.
#ifndef OPKILN_DAEMON_ENGINE_BUILD_REPORT_H_
#define OPKILN_DAEMON_ENGINE_BUILD_REPORT_H_

#include <optional>
#include <string>

#include "daemon/exec/graph_runner.h"
#include "daemon/history/history.h"

namespace opkiln {

// Returns the name, key, outcome, commands, warnings and notes for the caller.
v1::Result ReportFor(const GraphResult& graph, const std::string& op);

// Returns the build's record for the history, or nullopt if no command ran, nothing was fetched and
// `error` is empty.
std::optional<History::Build> HistoryFor(const GraphResult& graph, const Requester& requester,
                                         const std::string& error);

// Whether the error says that the op cannot be built, and not that the caller has to ask another
// way.
bool IsBuildFailure(const Error& error);

// Whether the request is a launcher call that its caller will now run itself.
bool RunsPlainlyAfter(const Result<v1::Result>& result, const v1::BuildRequest& request);
History::Build HistoryOfPlainCall(const GraphResult& graph, const Requester& requester,
                                  const Error& error);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_BUILD_REPORT_H_
