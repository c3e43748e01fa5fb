#include "daemon/base/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "common/base/text.h"
#include "daemon/base/digest.h"

namespace opkiln {
namespace {

constexpr std::string_view kHidden = "<hidden-";
// A shorter value is a switch or a number, and would be found all over an output.
constexpr size_t kMinSecretBytes = 4;
constexpr size_t kMaxSecrets = 256;

std::string Hidden(std::string_view value) {
  if (value.starts_with(kHidden)) return std::string(value);
  return std::string(kHidden) + Hex(Digest::Of(value).bytes().substr(0, 4)) + ">";
}

std::string_view Unquoted(std::string_view value) {
  constexpr std::string_view kQuotes = "\"'\\";
  value.remove_prefix(std::min(value.find_first_not_of(kQuotes), value.size()));
  return value.substr(0, value.find_last_not_of(kQuotes) + 1);
}

// In a detail such as "A=1 B=2 in place of A=3", a value can hold spaces. So a detail
// with a value that must be hidden is reduced to the names.
std::string ConcealVariables(const std::string& detail) {
  Strings names;
  bool in_clear = false;
  for (const std::string_view word : Split(detail, " ")) {
    const size_t equals = word.find('=');
    const std::string name(word.substr(0, equals));
    if (equals == std::string_view::npos || name.empty() ||
        std::isupper(static_cast<unsigned char>(name[0])) == 0) {
      continue;
    }
    if (!std::ranges::contains(names, name)) names.push_back(name);
    in_clear = in_clear || (!IsListedByName(name) && !word.substr(equals + 1).starts_with(kHidden));
  }
  return in_clear ? Join(names, ", ") + " changed" : detail;
}

void ConcealCommand(v1::CommandReport& command, Secrets& secrets) {
  for (const std::string& field : command.fields()) {
    secrets.AddFrom(Replaced(
        field.starts_with("variable ") ? field : field.substr(field.find('\t') + 1), "\t", "="));
  }
  for (std::string& field : *command.mutable_fields()) {
    const size_t tab = field.find('\t');
    const std::string_view name = After(std::string_view(field).substr(0, tab), "variable ");
    const bool may_be_anything =
        field.starts_with("variable ") && tab != std::string::npos && !IsListedByName(name);
    field = may_be_anything ? field.substr(0, tab + 1) + Hidden(field.substr(tab + 1))
                            : secrets.Conceal(field);
  }
  command.set_command(secrets.Conceal(command.command()));
  command.set_output(secrets.Conceal(command.output()));
}

bool SurelyNamesSecret(std::string_view lower_name) {
  return lower_name.contains("secret") || lower_name.contains("passw") ||
         lower_name.contains("credential");
}

// PAD_TOKEN=50256, SORT_KEY=int64_t and FIRST_PASS=true are macros of kernels. A token
// is long, or mixes letters and digits.
bool IsSecret(std::string_view name, std::string_view value) {
  value = Unquoted(value);
  if (!IsSecretName(name) || MatchesAny("true false", value)) return false;
  const auto has = [&](std::string_view characters) {
    return value.find_first_of(characters) != std::string_view::npos;
  };
  return SurelyNamesSecret(Lower(name)) || value.size() >= 20 ||
         (has("0123456789") && !ParseInteger<int>(value) &&
          !MatchesAny("*_t *float* *int* half* fp* bf*", Lower(value)));
}

}  // namespace

bool IsSecretName(std::string_view name) {
  const std::string lower = Lower(name);
  return SurelyNamesSecret(lower) || std::ranges::any_of(Split(lower, "_-"), [](auto word) {
           return MatchesAny("*token *apikey key pat pass pwd auth cookie", word);
         });
}

void Secrets::Add(std::string_view value) {
  value = Unquoted(value);
  if (value.size() < kMinSecretBytes || value.starts_with(kHidden) || values_.size() >= kMaxSecrets)
    return;
  const auto [begin, end] = values_.equal_range(value.size());
  if (std::any_of(begin, end, [&](const auto& known) { return known.second == value; })) return;
  values_.emplace(value.size(), value);
}

void Secrets::AddFrom(std::string_view argument) {
  if (const size_t scheme = argument.find("://"); scheme != std::string_view::npos) {
    // People leave a '/' in a password unescaped, so the last '@' ends the credentials.
    const std::string_view rest = argument.substr(scheme + 3);
    if (const size_t at = rest.rfind('@'); at != std::string_view::npos) {
      Add(rest.substr(0, at));
      Add(After(rest.substr(0, at), ":"));
    }
    Add(After(rest, "?"));
  }
  for (size_t begin = 0, equals = 0; (equals = argument.find('=', begin)) != std::string_view::npos;
       begin = equals + 1) {
    const std::string_view before = argument.substr(begin, equals - begin);
    const std::string_view name = before.substr(before.find_last_of(" ,") + 1);
    if (IsSecret(name, argument.substr(equals + 1))) return Add(argument.substr(equals + 1));
  }
}

void Secrets::AddFrom(const Environment& variables) {
  for (const auto& [name, value] : variables) {
    // A path, as in GOOGLE_APPLICATION_CREDENTIALS, only says where a secret is.
    if (IsSecret(name, value) && !(value.starts_with('/') && access(value.c_str(), F_OK) == 0))
      Add(value);
    for (const std::string_view word : Split(value, " ")) AddFrom(word);
  }
}

std::string Secrets::Conceal(std::string text) const {
  for (const auto& [size, value] : values_) {
    text = Replaced(text, value, Hidden(value));
    // This also hides the value in the form that it has in a command quoted for a shell.
    if (value.contains('\'')) text = Replaced(text, Replaced(value, "'", "'\\''"), Hidden(value));
  }
  return text;
}

std::string ConcealWords(const std::string& text) {
  Secrets secrets;
  for (const std::string_view word : Split(text, " \n")) secrets.AddFrom(word);
  return secrets.Conceal(text);
}

void Conceal(v1::BuildReport& report) {
  Secrets secrets;
  for (v1::CommandReport& command : *report.mutable_commands()) ConcealCommand(command, secrets);
  report.set_error(ConcealWords(report.error()));
  // A change quotes an earlier build too, whose secrets are not among these.
  for (v1::Change& change : *report.mutable_changes()) {
    const std::string detail = ConcealWords(secrets.Conceal(change.detail()));
    change.set_detail(change.reason() == "flags" ? detail : ConcealVariables(detail));
  }
}

}  // namespace opkiln
