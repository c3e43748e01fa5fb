#include "daemon/pch/prefix.h"

#include <algorithm>
#include <tuple>

#include "common/base/files.h"

namespace opkiln {
namespace {

constexpr int kMaxFilesRead = 256;
// The prefix ends at a header in kWholeOfTorch, since nothing large is left to include after it.
// After a header in kPartOfTorch, the scan goes on.
constexpr std::string_view kWholeOfTorch = "torch/extension.h torch/torch.h";
// torch.compile generates many sources that begin with one of these.
constexpr std::string_view kOfInductor =
    "torch/csrc/inductor/cpp_prefix.h torch/csrc/inductor/cpp_wrapper/cpu.h "
    "torch/csrc/inductor/cpp_wrapper/cuda.h";
constexpr std::string_view kPartOfTorch =
    "torch/all.h torch/python.h torch/script.h torch/types.h torch/library.h ATen/ATen.h";

// A preprocessor directive. A line of code has an empty `name`.
struct Line {
  std::string name;
  std::string rest;
};

// Removes the first line from `text`, and returns it spliced and without comments.
std::string TakeLine(std::string_view& text) {
  const auto skip_to = [&](size_t end) { text.remove_prefix(std::min(end, text.size())); };
  std::string line;
  for (bool quoted = false; !text.empty() && text[0] != '\n';) {
    if (text.starts_with("\\\n") || text.starts_with("\\\r\n")) {
      skip_to(text.find('\n') + 1);
    } else if (!quoted && text.starts_with("//")) {
      skip_to(text.find('\n'));
    } else if (!quoted && text.starts_with("/*")) {
      skip_to(std::min(text.find("*/", 2), text.size()) + 2);
      line += ' ';
    } else {
      quoted = quoted != (text[0] == '"');
      line += text[0];
      skip_to(1);
    }
  }
  skip_to(1);
  return line;
}

std::optional<Line> NextLine(std::string_view& text) {
  while (!text.empty()) {
    const std::string whole = TakeLine(text);
    std::string_view line = Trim(whole);
    if (line.empty()) continue;
    if (!line.starts_with('#')) return Line();
    line = Trim(line.substr(1));
    const size_t end = std::min(line.find_first_not_of("abcdefghijklmnopqrstuvwxyz"), line.size());
    return Line{std::string(line.substr(0, end)), std::string(Trim(line.substr(end)))};
  }
  return std::nullopt;
}

class Scanner {
 public:
  Scanner(const Strings& include_dirs, const TextOf& text_of)
      : include_dirs_(include_dirs), text_of_(text_of) {}

  // NOLINTBEGIN(misc-no-recursion): once for each file read, so at most kMaxFilesRead deep.
  // Copies directives up to the first line of code. Returns whether they include one of torch's
  // large headers.
  bool Scan(std::string_view text, const std::string& folder) {
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    SkipGuard(text);
    const int depth = depth_;
    bool reached = false;
    for (std::optional<Line> line; !done_ && (line = NextLine(text));) {
      if (line->name == "pragma" && line->rest == "once") continue;
      if (line->name == "include" && line->rest.size() > 2) {
        reached = Include(line->rest, folder) || reached;
        continue;
      }
      const bool known = std::ranges::contains(
          Split("define undef if ifdef ifndef elif else endif", " "), line->name);
      if (!known || (line->name == "endif" && depth_ == depth)) break;
      depth_ +=
          static_cast<int>(line->name.starts_with("if")) - static_cast<int>(line->name == "endif");
      lines_.push_back("#" + line->name + " " + line->rest);
    }
    return reached;
  }

  std::optional<Prefix> prefix() const { return prefix_; }

 private:
  bool Include(const std::string& operand, const std::string& folder) {
    const std::string name = operand.substr(1, operand.size() - 2);
    generated_ = std::ranges::contains(Split(kOfInductor, " "), name);
    const bool whole = generated_ || std::ranges::contains(Split(kWholeOfTorch, " "), name);
    if (whole || std::ranges::contains(Split(kPartOfTorch, " "), name)) {
      lines_.push_back("#include <" + name + ">");
      ++torch_lines_;
      Mark();
      done_ = whole;
      return true;
    }
    Strings folders = include_dirs_;
    if (operand.starts_with('"') && !folder.empty()) folders.insert(folders.begin(), folder);
    for (const std::string& place : folders) {
      // The path is built as the compiler builds it, so that both spell it alike.
      const std::string path = name.starts_with('/') ? name : place + "/" + name;
      const std::optional<std::string> text =
          files_ < kMaxFilesRead ? text_of_(path) : std::nullopt;
      if (text) return IncludeOwn(*text, path);
    }
    if (!std::ranges::contains(lines_, "#include " + operand))
      lines_.push_back("#include " + operand);
    return false;
  }

  // Handles one of the op's own headers. If it leads to torch's headers, only its directives up to
  // there are copied, so that an edit further down needs no new precompiled header. Any other
  // header is included whole.
  bool IncludeOwn(const std::string& text, const std::string& path) {
    ++files_;
    const auto before = std::tuple(lines_.size(), depth_, own_headers_);
    if (Scan(text, std::string(DirName(path)))) return done_ = true;
    size_t size = 0;
    std::tie(size, depth_, own_headers_) = before;
    lines_.resize(size);
    // The source includes the header again, and it may have no include guard. #import makes the
    // compiler skip that second inclusion.
    lines_.push_back("#import \"" + path + "\"");
    own_headers_ = true;
    const auto in_text = [&](std::string_view header) { return text.contains(header); };
    if (std::ranges::none_of(Split(kWholeOfTorch, " "), in_text)) return false;
    Mark();
    return done_ = true;
  }
  // NOLINTEND(misc-no-recursion)

  // Skips a header's include guard. If the prefix defined the guard of a header that it copies only
  // in part, the compiler would never read the rest of that header.
  static void SkipGuard(std::string_view& text) {
    std::string_view rest = text;
    std::optional<Line> test = NextLine(rest);
    if (test && test->name == "pragma") test = NextLine(rest);
    const std::optional<Line> define = NextLine(rest);
    if (test && define && test->name == "ifndef" && define->name == "define" &&
        define->rest == test->rest && test->rest != "NOMINMAX" && test->rest != "NDEBUG") {
      text = rest;
    }
  }

  void Mark() {
    Strings lines = lines_;
    lines.insert(lines.end(), depth_, "#endif");
    prefix_ = {Join(lines, "\n") + "\n", own_headers_, lines.size() == torch_lines_, generated_};
  }

  const Strings& include_dirs_;
  const TextOf& text_of_;
  Strings lines_;
  size_t torch_lines_ = 0;
  int depth_ = 0;
  int files_ = 0;
  bool own_headers_ = false;
  bool generated_ = false;
  bool done_ = false;
  std::optional<Prefix> prefix_;
};

}  // namespace

std::optional<Prefix> FindPrefix(std::string_view source, const std::string& folder,
                                 const Strings& include_dirs, const TextOf& text_of) {
  constexpr size_t kMaxScannedBytes = 65536;
  const TextOf head_of = [&](const std::string& path) {
    std::optional<std::string> text = text_of(path);
    if (text && text->size() > kMaxScannedBytes) text->resize(kMaxScannedBytes);
    return text;
  };
  Scanner scanner(include_dirs, head_of);
  scanner.Scan(source.substr(0, kMaxScannedBytes), folder);
  return scanner.prefix();
}

}  // namespace opkiln
