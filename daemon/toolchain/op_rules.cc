#include "daemon/toolchain/op_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/base/files.h"
#include "common/base/text.h"
#include "daemon/toolchain/gpu_arch.h"

namespace opkiln {
namespace {

constexpr size_t kMaxNameLength = 200;

std::unexpected<Error> Invalid(std::string message) {
  return Fail(Code::kInvalid, std::move(message));
}

// An op's name becomes a file name, a macro's value and part of a C function's name.
Result<> CheckName(const std::string& name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto is_word = [&](char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  if (name.empty()) return Invalid("the op has no name; give it one like \"fused_bias\"");
  if (name.size() > kMaxNameLength) {
    return Invalid(fmt::format("the op's name is longer than {} characters", kMaxNameLength));
  }
  if (is_digit(name[0]) || !std::ranges::all_of(name, is_word)) {
    return Invalid("the name '" + name +
                   "' is not an identifier; use letters, digits and '_', with no digit first");
  }
  return {};
}

Result<> CheckText(const std::string& text) {
  if (text.size() > kMaxFlagBytes) {
    return Invalid(
        fmt::format("a flag or path is longer than {} bytes; use a header or a "
                    "response file",
                    kMaxFlagBytes));
  }
  if (text.contains('\0')) return Invalid("a flag or path holds a NUL character; remove it");
  return {};
}

Result<std::string> Resolve(const std::string& path, const v1::Op& op) {
  if (!path.starts_with('/') && op.directory().empty()) {
    return Invalid("the path '" + path + "' is relative, and the op has no directory");
  }
  return Absolute(path, op.directory());
}

Result<> CheckSources(v1::Op& op) {
  if (op.sources_size() > kMaxSources) {
    return Invalid(fmt::format("the op has {} sources, and the limit is {}; split it",
                               op.sources_size(), kMaxSources));
  }
  google::protobuf::RepeatedPtrField<v1::Source> sources;
  sources.Swap(op.mutable_sources());
  std::set<std::string> seen;
  for (v1::Source& source : sources) {
    const std::string& path = source.path();
    TRY(CheckText(path));
    if (Trim(path).empty() && !source.has_text()) continue;
    if (LanguageOf(path) == Language::kUnknown) {
      return Invalid("cannot tell the language of the source '" + path +
                     "'; list .cpp, .cc, .cxx, .c, .S, .cu and .hip files, and no headers");
    }
    if (!source.has_text()) {
      source.set_path(TRY(Resolve(path, op)));
    } else if (path.contains('/') || path.starts_with('-') || path.starts_with('@') ||
               seen.contains(path)) {
      return Invalid("an inline source needs a plain file name of its own, not '" + path + "'");
    }
    if (seen.insert(source.path()).second) *op.add_sources() = std::move(source);
  }
  if (op.sources().empty()) return Invalid("the op has no sources; list at least one file");
  return {};
}

}  // namespace

Language LanguageOf(std::string_view path) {
  const std::string_view name = BaseName(path);
  const std::string_view extension = name.substr(std::min(name.rfind('.'), name.size()));
  if (extension == ".c") return Language::kC;
  if (extension == ".cu" || extension == ".cuh") return Language::kCuda;
  if (extension == ".hip") return Language::kHip;
  return std::ranges::contains(Split(".cpp .cc .cxx .c++ .cp .C .CPP .ii .S .s .sx", " "),
                               extension)
             ? Language::kCxx
             : Language::kUnknown;
}

bool IsGpuSource(const v1::Source& source) {
  const Language language = LanguageOf(source.path());
  return language == Language::kCuda || language == Language::kHip;
}

Result<v1::Op> ValidateOp(v1::Op op) {
  TRY(CheckName(op.name()));
  int flags = 0;
  for (const auto* list : {&op.include_dirs(), &op.cxx_flags(), &op.cuda_flags(), &op.hip_flags(),
                           &op.link_flags(), &op.libraries()}) {
    flags += list->size();
    for (const std::string& text : *list) TRY(CheckText(text));
  }
  if (flags > kMaxFlags) {
    return Invalid(fmt::format("the op has {} flags, and the limit is {}; use a response file",
                               flags, kMaxFlags));
  }
  for (const std::string& folder :
       {op.directory(), op.toolkit(), op.torch().package_dir(), op.torch().python()}) {
    TRY(CheckText(folder));
    if (!folder.empty() && !folder.starts_with('/')) {
      return Invalid("the path '" + folder + "' must be absolute");
    }
  }
  if (!v1::Backend_IsValid(op.backend()))
    return Invalid("the op's backend is not one of cpu, cuda and rocm");
  if (!op.min_cuda_arch().empty() && !CudaArch::Parse(op.min_cuda_arch())) {
    return Invalid("min_cuda_arch is '" + op.min_cuda_arch() + "'; write it like \"8.0\"");
  }
  TRY(CheckSources(op));

  google::protobuf::RepeatedPtrField<std::string> include_dirs;
  include_dirs.Swap(op.mutable_include_dirs());
  for (const std::string& folder : include_dirs) {
    if (!Trim(folder).empty()) op.add_include_dirs(TRY(Resolve(folder, op)));
  }
  return op;
}

}  // namespace opkiln
