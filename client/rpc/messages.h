// The few messages that a training process exchanges with the daemon.
//
// They are encoded with protozero, which is header-only. libprotobuf would clash with whichever
// other copy the process has loaded.

#ifndef OPKILN_CLIENT_RPC_MESSAGES_H_
#define OPKILN_CLIENT_RPC_MESSAGES_H_

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/resource_limits.h"
#include "common/base/result.h"
#include "common/base/view.h"
#include "common/config/environment.h"
#include "common/config/settings.h"

namespace opkiln {

struct Terminal {
  uint32_t columns = 0;
  uint32_t input_columns = 0;
  std::string variables;
};

// The part of a BuildRequest that the user chooses. See opkiln.proto.
struct Request {
  std::string op_file;
  std::string op_json;
  // The next six are the fields of an Invocation.
  Strings argv;
  std::string directory;
  Strings call_variables;
  std::optional<std::string> probe_source;
  std::optional<Terminal> terminal;
  std::string runs_plainly;
  std::string alias;
  Strings alias_inputs;
  Strings gpus;
  std::string cpu;
  std::string target_file;
  bool dry_run = false;
  bool cached_only = false;
  bool quiet = false;     // Show neither progress nor notes.
  Environment variables;  // These override the process's own variables.
};

// The part of a BuildRequest that describes the calling process.
struct RequestContext {
  Environment environment;      // The variables on the allow-list.
  std::string other_variables;  // As in Caller.variables.
  Limits limits;
  ViewId view;
  std::string job;
  std::string cgroup;
  std::string libstdcxx;
  std::string rank;
  Settings settings;
  bool quiet = false;
  std::optional<std::string> mounts;
  std::optional<std::string> gpu_report;  // An encoded GpuReport.
};

std::string EncodeRequest(const Request& request, const RequestContext& context);
// Adds the field `caller` to the encoded request of any streaming call.
std::string WithCaller(std::string encoded, const RequestContext& context);

struct Progress {
  struct Step {
    std::string label;
    double seconds = 0;
  };
  std::string op;
  std::vector<Step> steps;
  uint32_t waiting = 0;
  bool show = false;
};

struct OutputFile {
  std::string path;
  std::string stored;
  uint32_t mode = 0;
  int arrival = 0;
};

struct Compiled {
  int exit_code = 0;
  std::string log;
  std::string standard_output;
  std::string source;
  std::vector<OutputFile> files;
};

struct Answer {
  std::string name;
  std::string path;
  std::string key;
  std::string outcome;
  Strings notes;
  Strings commands;
  std::string warnings;
  std::string cuda_arch_list;
  std::string cuda_toolkit;
  Strings gpu_models;
  Compiled compiled;
  std::string encoded;  // The whole Result, for those who link libprotobuf.
};

using Event = std::variant<Progress, Result<Answer>>;
Event DecodeEvent(std::string_view encoded);

struct CpuInfo {
  std::string machine;
  std::string vendor;
  Strings features;
};
Result<CpuInfo> DecodeCpu(std::string_view encoded);

// The fields of a Status that decide whether a client may replace the daemon.
struct DaemonInfo {
  std::string version;
  bool is_building = false;
};
Result<DaemonInfo> DecodeStatus(std::string_view encoded);

// "hit", "built" and so on, for an Outcome.
std::string OutcomeName(int outcome);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_MESSAGES_H_
