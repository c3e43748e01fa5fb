#include "daemon/toolchain/response_files.h"

#include <cctype>
#include <optional>
#include <set>
#include <utility>

namespace opkiln {

Strings ResponseFileWords(std::string_view text) {
  Strings words;
  bool is_in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    if (c == '\\' && i + 1 < text.size()) {
      words.back() += text[++i];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

Result<Options> OptionsInResponseFiles(const Options& options, Dialect dialect,
                                       const ReadText& read) {
  Options all = options;
  std::set<std::string> seen;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].Has(Trait::kNamesResponseFile)) continue;
    const std::string value = all[i].value;
    for (const std::string_view path : Split(value, dialect == Dialect::kNvcc ? "," : "")) {
      if (seen.emplace(path).second)
        all.append_range(TRY(ParseOptions(ResponseFileWords(read(std::string(path))), dialect)));
    }
  }
  all.erase(all.begin(), all.begin() + std::ssize(options));
  return all;
}

}  // namespace opkiln
