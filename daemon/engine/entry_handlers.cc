#include "daemon/engine/entry_handlers.h"

#include <fmt/core.h>

#include <atomic>
#include <cmath>
#include <ranges>
#include <utility>
#include <vector>

#include "common/base/entry_names.h"
#include "common/base/files.h"
#include "daemon/base/utf8.h"
#include "daemon/entries/file_digest.h"
#include "daemon/probe/node.h"
#include "daemon/store/layout.h"
#include "daemon/toolchain/resolved_op.h"

namespace opkiln {
namespace {

// The keys of one batch that are looked up at a time, each on a connection to the tier.
constexpr size_t kLookupsAtOnce = 8;

}  // namespace

EntryHandlers::EntryHandlers(EntryService& entries, Store& store, Inputs& inputs, TaskRunner& tasks)
    : entries_(entries),
      store_(store),
      inputs_(inputs),
      tasks_(tasks),
      cpu_(HardwareKey(LocalCpu())) {}

Result<> EntryHandlers::Admit(int batch_size, const SingleCall& call) {
  if (batch_size > kMaxBatch) {
    return Fail(Code::kInvalid,
                fmt::format("a call takes at most {} entries or files; split it", kMaxBatch));
  }
  return call.CheckView({call.requester().sharing.signing_key()}, inputs_);
}

Result<std::vector<EntryService::Query>> EntryHandlers::QueriesOf(
    const v1::GetEntriesRequest& request, const Call& call) {
  TRY(Admit(request.keys_size(), *call));
  if (!v1::GetEntriesRequest::Mode_IsValid(request.mode()))
    return Fail(Code::kOutdated, "the daemon does not know this mode; run `opkiln stop`");
  std::vector<EntryService::Query> queries;
  for (const v1::EntryKey& key : request.keys()) {
    queries.push_back(
        {.name = TRY(EntryName::From(key, cpu_)),
         .filter = {call->requester().sharing, request.made_before(), request.shared_only()},
         .caller = call->caller_id(),
         .wants_lease = request.mode() == v1::GetEntriesRequest::MODE_LEASE,
         .patience = std::chrono::seconds(request.keys_size() == 1 ? request.wait_seconds() : 0),
         .is_abandoned = [call] { return call->is_abandoned(); }});
  }
  return queries;
}

void EntryHandlers::Get(const v1::GetEntriesRequest& request, const Call& call) {
  Result<std::vector<EntryService::Query>> queries = QueriesOf(request, call);
  if (!queries) return call->Finish(std::unexpected(queries.error()));
  const size_t count = queries->size();
  const auto answers = std::make_shared<std::vector<EntryService::Answer>>(count);
  const auto bytes = std::make_shared<std::atomic<size_t>>(0);
  const auto respond = [this, answers, bytes, copied = request.copied(), call] {
    if (*bytes <= kMaxValueBytes) return Respond(std::move(*answers), copied, *call);
    for (const EntryService::Answer& answer : *answers) {
      if (answer.release) answer.release();
    }
    call->Finish(Fail(Code::kInvalid, "the values of one call may have 256 MiB; split it"));
  };
  if (request.mode() == v1::GetEntriesRequest::MODE_RECORD_USE || count == 0) {
    for (size_t i = 0; i < count; ++i) {
      if (entries_.RecordUse((*queries)[i]))
        (*answers)[i].entry.set_state(v1::FoundEntry::STATE_FOUND);
    }
    return respond();
  }
  const auto look_up = [this, answers, bytes, queries = *std::move(queries)](
                           size_t i, TaskRunner::Task finished) {
    if (*bytes > kMaxValueBytes) return finished();
    entries_.Get(queries[i],
                 [answers, bytes, i, finished = std::move(finished)](EntryService::Answer answer) {
                   *bytes += answer.entry.value().size();
                   (*answers)[i] = std::move(answer);
                   finished();
                 });
  };
  count == 1 ? look_up(0, respond) : ForEachAsync(tasks_, count, kLookupsAtOnce, look_up, respond);
}

void EntryHandlers::Respond(std::vector<EntryService::Answer> answers, bool copied,
                            SingleCall& call) {
  v1::Result result;
  result.set_triton_folder(ValidUtf8(TritonFolder(store_.folder())));
  std::vector<std::function<void()>> releases;
  for (EntryService::Answer& answer : answers) {
    if (copied) store_.blobs().CountAdded(answer.entry.value().size());
    *result.add_entries() = std::move(answer.entry);
    for (const std::string& note : result.notes().empty() ? answer.notes : Strings())
      result.add_notes(ValidUtf8(note));
    if (answer.release) releases.push_back(std::move(answer.release));
  }
  if (releases.empty()) return call.Finish(std::move(result));
  call.Hold(std::move(result), [releases = std::move(releases)] {
    for (const auto& release : releases) release();
  });
}

Result<v1::Result> EntryHandlers::Put(const v1::PutEntriesRequest& request,
                                      const SingleCall& call) {
  TRY(Admit(request.entries_size(), call));
  std::vector<EntryName> names;
  for (const v1::NewEntry& entry : request.entries()) {
    names.push_back(TRY(EntryName::From(entry.key(), cpu_)));
    if (entry.value().size() > kMaxValueBytes)
      return Fail(Code::kInvalid, names.back().name + ": a value may have 256 MiB");
    if (!std::isfinite(entry.seconds()) || entry.seconds() < 0)
      return Fail(Code::kInvalid, names.back().name + ": set seconds to zero or more");
  }
  for (const auto& [name, entry] : std::views::zip(names, request.entries())) {
    if (request.copied()) store_.blobs().CountAdded(entry.value().size());
    TRY(entries_.Put(name, entry, call.requester().sharing, call.caller_id()));
  }
  return v1::Result();
}

void EntryHandlers::HashFiles(const v1::HashFilesRequest& request, const Call& call) {
  const Strings paths(request.paths().begin(), request.paths().end());
  const Result<> admitted =
      Admit(request.paths_size(), *call).and_then([&] { return call->CheckView(paths, inputs_); });
  if (!admitted) return call->Finish(std::unexpected(admitted.error()));
  const auto digests = std::make_shared<std::vector<std::optional<Digest>>>(paths.size());
  const auto hash = [this, paths, digests, call](size_t i, TaskRunner::Task finished) {
    FindDigest(Absolute(paths[i], "/"), call->requester().sharing, call->caller_id(), inputs_,
               entries_,
               [digests, i, finished = std::move(finished)](std::optional<Digest> digest) {
                 (*digests)[i] = digest;
                 finished();
               });
  };
  const auto respond = [paths, digests, call] {
    v1::Result result;
    for (const auto& [path, digest] : std::views::zip(paths, *digests)) {
      if (!digest)
        return call->Finish(
            Fail(Code::kInvalid, "cannot hash " + path + "; name a file that can be read"));
      result.add_digests(Hex(digest->bytes()));
    }
    call->Finish(std::move(result));
  };
  if (!request.in_background())
    return ForEachAsync(tasks_, paths.size(), kLookupsAtOnce, hash, respond);
  call->Finish(v1::Result());
  ForEachAsync(tasks_, paths.size(), kLookupsAtOnce, hash, [] {});
}

}  // namespace opkiln
