#ifndef OPKILN_DAEMON_ENGINE_ENTRY_HANDLERS_H_
#define OPKILN_DAEMON_ENGINE_ENTRY_HANDLERS_H_

#include <memory>
#include <string>

#include "daemon/engine/single_call.h"
#include "daemon/entries/entry_service.h"

namespace opkiln {

// Handles the calls of compilers that run inside a rank: GetEntries, PutEntries and HashFiles.
// Thread-safe.
class EntryHandlers {
 public:
  using Call = std::shared_ptr<SingleCall>;

  static constexpr int kMaxBatch = 4096;

  EntryHandlers(EntryService& entries, Store& store, Inputs& inputs, TaskRunner& tasks);

  void Get(const v1::GetEntriesRequest& request, const Call& call);
  Result<v1::Result> Put(const v1::PutEntriesRequest& request, const SingleCall& call);
  void HashFiles(const v1::HashFilesRequest& request, const Call& call);

 private:
  // Fails if the batch is too large, or if the caller sees another signing key.
  Result<> Admit(int batch_size, const SingleCall& call);
  Result<std::vector<EntryService::Query>> QueriesOf(const v1::GetEntriesRequest& request,
                                                     const Call& call);
  void Respond(std::vector<EntryService::Answer> answers, bool copied, SingleCall& call);

  EntryService& entries_;
  Store& store_;
  Inputs& inputs_;
  TaskRunner& tasks_;
  const std::string cpu_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_ENTRY_HANDLERS_H_
