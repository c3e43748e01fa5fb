#ifndef OPKILN_CLIENT_CLI_SUMMARIES_H_
#define OPKILN_CLIENT_CLI_SUMMARIES_H_

#include <vector>

#include "opkiln.pb.h"

namespace opkiln {

// Returns the rows to show. With `by_group`, one row stands for all keyed entries of a group. It
// has their sums, the outcome and the time of the first, and their number in place of a key.
std::vector<v1::OpSummary> Summaries(const google::protobuf::RepeatedPtrField<v1::OpSummary>& ops,
                                     bool by_group);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_CLI_SUMMARIES_H_
