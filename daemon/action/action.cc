#include "daemon/action/action.h"

#include <algorithm>

namespace opkiln {
namespace {

void Pack(const auto& map, google::protobuf::RepeatedPtrField<records::NamedText>& into) {
  for (const auto& [name, text] : map) {
    records::NamedText& entry = *into.Add();
    entry.set_name(name);
    entry.set_text(text);
  }
}

// A number that this release does not know becomes the first value.
template <typename Enum>
Enum EnumOf(uint32_t number, Enum last) {
  return static_cast<Enum>(number <= static_cast<uint32_t>(last) ? number : 0);
}

}  // namespace

Arg Arg::Unkeyed(std::string text) {
  Arg arg(std::move(text));
  arg.keyed = false;
  return arg;
}

std::vector<std::pair<std::string, std::string>> Action::Fields() const {
  // Raise the first field for a kind of action whose stored runs must not be used any more.
  const bool raised = for_launcher || kind == Kind::kPythonProbe;
  std::vector<std::pair<std::string, std::string>> fields = {
      {"tracing", raised ? "2" : "1"}, {"kind", std::to_string(static_cast<int>(kind))}};
  for (const Arg& arg : argv) {
    if (!arg.keyed) continue;
    fields.emplace_back(arg.in_scratch() ? "scratch argument" : "argument",
                        arg.in_scratch() ? arg.text : paths.Abstract(arg.text));
  }
  for (const auto& [name, value] : environment)
    fields.emplace_back("variable " + name, paths.Abstract(value));
  // opkiln writes a precompiled header's text itself, with paths only in its #import lines.
  for (const auto& [name, text] : files)
    fields.emplace_back("file " + name, kind == Kind::kHeader ? paths.Abstract(text) : text);
  for (const auto& [name, blob] : blobs) fields.emplace_back("object " + name, blob.digest());
  for (const auto& [path, digest] : keyed_files)
    fields.emplace_back("object " + paths.Abstract(path), digest);
  if (as_given) fields.emplace_back("form", "as given");
  fields.insert(fields.end(), {{"directory", paths.Abstract(directory)},
                               {"output", main_output()},
                               {"hardware", hardware}});
  for (size_t i = 1; i < outputs.size(); ++i) fields.emplace_back("output", outputs[i]);
  for (const auto& [name, root] : paths.roots()) {
    fields.emplace_back("root", name + (mapped_roots.contains(name) ? " mapped" : "") +
                                    (pinned_roots.contains(name) ? " pinned" : ""));
  }
  return fields;
}

Digest Action::Key() const {
  Hasher hasher;
  for (const auto& [tag, value] : Fields()) hasher.Field(tag, value);
  return hasher.Finish();
}

std::string Action::CommandLine() const {
  Strings words;
  for (const Arg& arg : argv) words.push_back(ShellQuote(arg.text));
  return Join(words, " ");
}

records::Action Action::ToRecord() const {
  records::Action record;
  record.set_kind(static_cast<uint32_t>(kind));
  record.set_tool(static_cast<uint32_t>(tool));
  record.set_label(label);
  record.set_source(source);
  for (const Arg& arg : argv) {
    records::Argument& argument = *record.add_argv();
    argument.set_text(arg.text);
    argument.set_type(static_cast<uint32_t>(arg.type));
    argument.set_role(static_cast<uint32_t>(arg.role));
    argument.set_unkeyed(!arg.keyed);
  }
  record.set_directory(directory);
  Pack(environment, *record.mutable_environment());
  Pack(files, *record.mutable_files());
  for (const auto& [name, blob] : blobs) {
    records::NamedBlob& entry = *record.add_blobs();
    entry.set_name(name);
    *entry.mutable_blob() = blob;
  }
  record.mutable_outputs()->Assign(outputs.begin(), outputs.end());
  record.set_hardware(hardware);
  *record.mutable_roots() = paths.ToRecords();
  Pack(pinned_roots, *record.mutable_pinned_roots());
  record.mutable_mapped_roots()->Assign(mapped_roots.begin(), mapped_roots.end());
  record.mutable_real_roots()->Assign(real_roots.begin(), real_roots.end());
  record.set_uses_shell(uses_shell);
  record.set_is_large(is_large);
  record.set_for_launcher(for_launcher);
  record.set_as_given(as_given);
  Pack(keyed_files, *record.mutable_keyed_files());
  return record;
}

Action Action::FromRecord(const records::Action& record) {
  Action action{.kind = EnumOf(record.kind(), Kind::kHeader),
                .tool = EnumOf(record.tool(), Tool::kHipcc),
                .label = record.label(),
                .source = record.source(),
                .directory = record.directory(),
                .outputs = {record.outputs().begin(), record.outputs().end()},
                .hardware = record.hardware(),
                .paths = PathMap(record.roots()),
                .mapped_roots = {record.mapped_roots().begin(), record.mapped_roots().end()},
                .real_roots = {record.real_roots().begin(), record.real_roots().end()},
                .uses_shell = record.uses_shell(),
                .is_large = record.is_large(),
                .for_launcher = record.for_launcher(),
                .as_given = record.as_given()};
  for (const records::Argument& argument : record.argv()) {
    action.argv
        .emplace_back(argument.text(), EnumOf(argument.type(), Arg::Type::kOutput),
                      EnumOf(argument.role(), Arg::Role::kLanguage))
        .keyed = !argument.unkeyed();
  }
  for (const auto& variable : record.environment())
    action.environment[variable.name()] = variable.text();
  for (const auto& file : record.files()) action.files[file.name()] = file.text();
  for (const auto& file : record.keyed_files()) action.keyed_files[file.name()] = file.text();
  for (const auto& root : record.pinned_roots()) action.pinned_roots[root.name()] = root.text();
  for (const auto& entry : record.blobs()) action.blobs[entry.name()] = entry.blob();
  return action;
}

Environment VariablesFor(Role role, const Environment& environment) {
  Environment variables = environment;
  std::erase_if(variables,
                [&](const auto& entry) { return RoleOf(entry.first, environment) != role; });
  return variables;
}

}  // namespace opkiln
