#include "client/cli/summaries.h"

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>

#include "common/base/entry_names.h"

namespace opkiln {

std::vector<v1::OpSummary> Summaries(const google::protobuf::RepeatedPtrField<v1::OpSummary>& ops,
                                     bool by_group) {
  struct Group {
    size_t row = 0;
    std::set<std::string_view> names;
  };
  std::vector<v1::OpSummary> rows;
  std::map<std::string_view, Group> groups;
  for (const v1::OpSummary& op : ops) {
    const std::string_view name = by_group ? GroupOf(op.name()) : "";
    if (name.empty()) {
      rows.push_back(op);
      continue;
    }
    const auto [group, is_new] = groups.try_emplace(name, Group{rows.size()});
    v1::OpSummary& row = is_new ? rows.emplace_back(op) : rows[group->second.row];
    if (!is_new) {
      row.set_requests(row.requests() + op.requests());
      row.set_builds(row.builds() + op.builds());
    }
    group->second.names.insert(op.name());
    const size_t count = group->second.names.size();
    row.set_name(std::string(name));
    row.set_key(fmt::format("{} name{}", count, count == 1 ? "" : "s"));
  }
  return rows;
}

}  // namespace opkiln
