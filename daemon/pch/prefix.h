// Finds a source's prefix: its preprocessor directives up to and including torch's headers.
//
// This is a guess from the text alone, which evaluates no condition and expands
// no macro. It only chooses the header to try: preprocessed.h gives the proof.
#ifndef OPKILN_DAEMON_PCH_PREFIX_H_
#define OPKILN_DAEMON_PCH_PREFIX_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/text.h"

namespace opkiln {

// Returns a file's text, or nullopt if it cannot be read.
using TextOf = std::function<std::optional<std::string>(const std::string& path)>;

struct Prefix {
  // The directives, as a header that may lie in any folder.
  std::string text;
  // The prefix includes a header from beside the source or from `include_dirs`.
  bool has_own_headers = false;
  // The prefix is torch's headers and nothing else, as in most ops.
  bool is_common = false;
  // The source is from torch.compile, which will ask for more with this prefix, one at a time.
  bool is_generated = false;
};

// Returns nullopt if the source includes none of torch's large headers, or has code before them.
// `folder` is the source's folder, and `include_dirs` are the op's own include folders.
std::optional<Prefix> FindPrefix(std::string_view source, const std::string& folder,
                                 const Strings& include_dirs, const TextOf& text_of);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PCH_PREFIX_H_
