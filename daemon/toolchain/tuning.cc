#include "daemon/toolchain/tuning.h"

#include <algorithm>
#include <set>
#include <string>

#include "daemon/toolchain/compile_command.h"
#include "daemon/toolchain/options.h"

namespace opkiln {
namespace {

constexpr uint64_t kMiB = 1 << 20;

Options OptionsOf(const Action& action) {
  Strings flags;
  for (const Arg& arg : action.argv) flags.push_back(arg.text);
  return ParseOptions(flags, action.is_nvcc() ? Dialect::kNvcc : Dialect::kGnu).value_or(Options());
}

// The heap size stays as it is if the command sets one. It also stays if the flag would show in
// the object of a launcher call, which must be the same as that of the plain command.
bool MaySetHeapSize(const Action& action) {
  return std::ranges::none_of(OptionsOf(action), [&](const Option& option) {
    return (option.name + option.value).contains("ggc-min-") ||
           (action.for_launcher && HasOrForwards(option, Trait::kRecordsCommandLine));
  });
}

}  // namespace

Resources EstimateResources(const Action& action) {
  if (action.kind == Action::Kind::kHeader) return {.memory = 2800 * kMiB};
  if (action.kind != Action::Kind::kCompile) return {.memory = 300 * kMiB};
  if (!action.is_nvcc()) return {.memory = (action.is_large ? 1700 : 300) * kMiB};

  const Options options = OptionsOf(action);
  // nvcc's front end runs once for each virtual architecture.
  std::set<std::string> passes;
  for (const std::string& code : ValuesOf(options, Meaning::kGencode))
    passes.insert(code.substr(0, code.find(',')));
  Resources resources{.useful_cores = std::max<int>(1, passes.size()),
                      .memory = (action.is_large ? 3500 : 700) * kMiB};
  if (const Strings asked = ValuesOf(options, Meaning::kThreads); !asked.empty()) {
    const int threads = ParseInteger<int>(asked.back()).value_or(1);
    if (threads > 0) resources.useful_cores = std::min(threads, resources.useful_cores);
    resources.cores = resources.useful_cores;
  }
  return resources;
}

Action Tuned(Action action, int cores, uint64_t memory) {
  if (action.is_probe() || action.as_given || action.tool == Action::Tool::kOther) return action;
  const auto add = [&](const std::string& flag) { AppendFlags(action, {Arg::Unkeyed(flag)}); };
  if (action.is_nvcc() && cores > 1 && ValuesOf(OptionsOf(action), Meaning::kThreads).empty()) {
    add("--threads=" + std::to_string(std::min(cores, EstimateResources(action).useful_cores)));
  }
  // With -pipe, the assembler runs while the compiler does. A launcher call does not get it,
  // because it changes which files a failed compile leaves behind.
  if (action.tool == Action::Tool::kGcc && action.is_large && !action.for_launcher) add("-pipe");
  // g++ first collects garbage at twice ggc-min-heapsize, and also uses memory outside that heap.
  constexpr uint64_t kOutsideHeap = 800 * kMiB;
  constexpr uint64_t kDefaultHeap = 128 * kMiB;
  if (memory <= kOutsideHeap + (2 * kDefaultHeap) || !MaySetHeapSize(action)) return action;
  const std::string heap =
      "--param=ggc-min-heapsize=" + std::to_string((memory - kOutsideHeap) / 2 / 1024);
  if (action.tool == Action::Tool::kGcc) add(heap);
  if (action.tool == Action::Tool::kNvccOnGcc) add("-Xcompiler=" + heap);
  return action;
}

}  // namespace opkiln
