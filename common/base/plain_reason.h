// Why the launcher runs a call plainly, which means by itself and without the cache.
#ifndef OPKILN_COMMON_BASE_PLAIN_REASON_H_
#define OPKILN_COMMON_BASE_PLAIN_REASON_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace opkiln {

// docs/launcher.md describes each reason. The runner reports them by number.
enum class PlainReason : uint8_t {
  kUntraced,
  kNoOutput,
  kArguments,
  kStream,
  kVariable,
  kGpuTargets,
  kSideEffect,
  kOutput,
  kMessages,
  kFailure,
};
inline constexpr auto kPlainReasonNames = std::to_array<std::string_view>(
    {"untraced", "no-output", "arguments", "stream", "variable", "gpu-targets", "side-effect",
     "output", "messages", "failure"});

// Returns the error that makes the launcher run its call plainly. Its message is "NAME: DETAIL".
inline std::unexpected<Error> RunsPlainly(PlainReason reason, std::string_view detail) {
  const std::string name(kPlainReasonNames[static_cast<size_t>(reason)]);
  return Fail(Code::kUncacheable, name + ": " + std::string(detail));
}

struct PlainCause {
  // Splits a message of RunsPlainly(). Any other message is a failure.
  static PlainCause Of(std::string_view message) {
    const size_t colon = message.find(": ");
    const auto* name = std::ranges::find(kPlainReasonNames, message.substr(0, colon));
    if (colon == std::string_view::npos || name == kPlainReasonNames.end())
      return {PlainReason::kFailure, std::string(message)};
    return {static_cast<PlainReason>(name - kPlainReasonNames.begin()),
            std::string(message.substr(colon + 2))};
  }
  std::string name() const { return std::string(kPlainReasonNames[static_cast<size_t>(reason)]); }

  PlainReason reason;
  std::string detail;
};

}  // namespace opkiln

#endif  // OPKILN_COMMON_BASE_PLAIN_REASON_H_
