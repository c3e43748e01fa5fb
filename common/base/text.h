#ifndef OPKILN_COMMON_BASE_TEXT_H_
#define OPKILN_COMMON_BASE_TEXT_H_

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opkiln {

using Strings = std::vector<std::string>;

// The non-empty pieces between any of the separators. They point into `text`.
std::vector<std::string_view> Split(std::string_view text, std::string_view separators);
std::string_view Trim(std::string_view text);

// The rest of the line after the first `marker`, trimmed. Empty without one.
std::string_view After(std::string_view text, std::string_view marker);

std::string Lower(std::string_view text);
// Returns the text with each `from` replaced by `to`. An empty `from` changes nothing.
std::string Replaced(std::string_view text, std::string_view from, std::string_view to);
std::string Hex(std::string_view bytes);
// Whether the text is exactly that many lowercase hex digits.
bool IsHex(std::string_view text, size_t digits);
// Returns 128 random bits as hex digits.
std::string RandomHex();

struct Suggestion {
  std::string_view word;
  bool is_close = false;  // The word is similar enough to offer as "did you mean".
};
// Returns the known word with the smallest edit distance from `word`.
Suggestion Nearest(std::string_view word, const std::vector<std::string_view>& known);

// Escapes the control characters that a terminal would act on, but not line
// ends and tabs.
std::string Printable(std::string_view text);

// Quotes the word, if it needs that, so that a POSIX shell reads it back unchanged.
std::string ShellQuote(std::string_view word);

template <typename Range>
std::string Join(const Range& pieces, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& piece : pieces) {
    if (!first) text.append(separator);
    text.append(piece);
    first = false;
  }
  return text;
}

template <typename Range>
void Append(Strings& list, const Range& more) {
  list.insert(list.end(), std::begin(more), std::end(more));
}
inline void Append(Strings& list, const Strings& more) { Append<Strings>(list, more); }

// Returns nullopt unless the whole text is a number that fits the type.
template <typename Integer>
std::optional<Integer> ParseInteger(std::string_view text, int base = 10) {
  Integer value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

}  // namespace opkiln

#endif  // OPKILN_COMMON_BASE_TEXT_H_
