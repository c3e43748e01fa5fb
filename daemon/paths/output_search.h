#ifndef OPKILN_DAEMON_PATHS_OUTPUT_SEARCH_H_
#define OPKILN_DAEMON_PATHS_OUTPUT_SEARCH_H_

#include <map>
#include <string>

#include "daemon/action/action.h"
#include "daemon/store/blobs.h"

namespace opkiln {

// What a command's outputs show about its roots. Each map gives a root's name and a reason.
struct OutputFindings {
  std::map<std::string, std::string> held;     // The roots whose folders an output holds.
  std::map<std::string, std::string> unknown;  // Those that it may hold where no search can tell.
  bool has_debug_info = false;
  bool is_whole = true;  // False if an output could not be read.
};

OutputFindings SearchOutputs(const Action& action, const records::Run& run, const Blobs& blobs);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_OUTPUT_SEARCH_H_
