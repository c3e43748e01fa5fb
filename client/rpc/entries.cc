#include "client/rpc/entries.h"

#include <algorithm>

#include "client/rpc/wire.h"
#include "common/base/entry_names.h"

namespace opkiln {
namespace {

static_assert(static_cast<int>(EntryQuery::Mode::kRecordUse) == v1::GetEntriesRequest::Mode_MAX &&
              static_cast<int>(FoundEntry::State::kBusy) == v1::FoundEntry::STATE_BUSY);

void AddKey(pbf_writer writer, const EntryKey& key) {
  AddText(writer, v1::EntryKey::kNameFieldNumber, key.name);
  AddText(writer, v1::EntryKey::kKeyFieldNumber, key.key);
  AddText(writer, v1::EntryKey::kScopeFieldNumber, key.scope);
  writer.add_bool(v1::EntryKey::kForThisCpuFieldNumber, key.for_this_cpu);
}

void AddEntry(pbf_writer writer, const NewEntry& entry) {
  using Message = v1::NewEntry;
  AddKey(pbf_writer(writer, Message::kKeyFieldNumber), entry.key);
  AddText(writer, Message::kValueFieldNumber, entry.value);
  AddText(writer, Message::kReplacesFieldNumber, entry.replaces);
  writer.add_double(Message::kSecondsFieldNumber, entry.seconds);
  for (const auto& [reason, detail] : entry.facts) {
    pbf_writer fact(writer, Message::kFactsFieldNumber);
    AddText(fact, v1::Change::kReasonFieldNumber, reason);
    AddText(fact, v1::Change::kDetailFieldNumber, detail);
  }
}

FoundEntry DecodeEntry(pbf_reader reader) {
  FoundEntry entry;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case Varint(v1::FoundEntry::kStateFieldNumber):
        entry.state = static_cast<FoundEntry::State>(reader.get_enum());
        break;
      case Bytes(v1::FoundEntry::kValueFieldNumber):
        entry.value = reader.get_string();
        break;
      case Bytes(v1::FoundEntry::kVersionFieldNumber):
        entry.version = reader.get_string();
        break;
      default:
        reader.skip();
    }
  }
  return entry;
}

Result<FoundEntries> DecodeEntries(const std::string& result) try {
  FoundEntries found;
  for (pbf_reader reader(result); reader.next();) {
    switch (reader.tag_and_type()) {
      case Bytes(v1::Result::kEntriesFieldNumber):
        found.entries.push_back(DecodeEntry(reader.get_message()));
        break;
      case Bytes(v1::Result::kTritonFolderFieldNumber):
        found.triton_folder = reader.get_string();
        break;
      default:
        reader.skip();
    }
  }
  return found;
} catch (const protozero::exception&) {
  return Unreadable();
}

}  // namespace

Result<FoundEntries> GetEntries(const Client& client, const EntryQuery& query) {
  using Message = v1::GetEntriesRequest;
  // As for each duration, zero turns the limit off.
  const std::chrono::seconds limit = client.settings().kernel_wait;
  const std::chrono::seconds wait = !query.waits        ? std::chrono::seconds(0)
                                    : limit.count() > 0 ? limit
                                                        : std::chrono::years(1);
  std::string request;
  pbf_writer writer(request);
  for (const EntryKey& key : query.keys) AddKey(pbf_writer(writer, Message::kKeysFieldNumber), key);
  writer.add_enum(Message::kModeFieldNumber, static_cast<int>(query.mode));
  writer.add_int64(Message::kWaitSecondsFieldNumber, wait.count());
  writer.add_double(Message::kMadeBeforeFieldNumber, query.made_before);
  writer.add_bool(Message::kSharedOnlyFieldNumber, query.shared_only);
  writer.add_bool(Message::kCopiedFieldNumber, query.copied);

  std::unique_ptr<UnsharedSocket> connection;
  const bool may_lease = query.mode == EntryQuery::Mode::kLease;
  Answer answer =
      TRY(client.AskBriefly("GetEntries", request, wait, may_lease ? &connection : nullptr));
  FoundEntries found = TRY(DecodeEntries(answer.encoded));
  if (found.entries.size() != query.keys.size()) return Unreadable();
  found.notes = std::move(answer.notes);
  if (std::ranges::contains(found.entries, FoundEntry::State::kLeased, &FoundEntry::state))
    found.leases = std::move(connection);
  return found;
}

Result<> PutEntries(const Client& client, const std::vector<NewEntry>& entries, bool copied) {
  using Message = v1::PutEntriesRequest;
  std::string request;
  pbf_writer writer(request);
  size_t bytes = 0;
  for (const NewEntry& entry : entries) {
    bytes += entry.value.size();
    if (bytes > kMaxValueBytes)
      return Fail(Code::kUncacheable, entry.key.name + " is not stored, since it is over 256 MiB");
    AddEntry(pbf_writer(writer, Message::kEntriesFieldNumber), entry);
  }
  writer.add_bool(Message::kCopiedFieldNumber, copied);
  TRY(client.AskBriefly("PutEntries", request));
  return {};
}

Result<Strings> HashFiles(const Client& client, const Strings& paths, bool in_background) try {
  std::string request;
  pbf_writer writer(request);
  for (const std::string& path : paths)
    writer.add_string(v1::HashFilesRequest::kPathsFieldNumber, path);
  writer.add_bool(v1::HashFilesRequest::kInBackgroundFieldNumber, in_background);
  const Answer answer = TRY(client.AskBriefly("HashFiles", request));
  Strings digests;
  for (pbf_reader reader(answer.encoded);
       reader.next(v1::Result::kDigestsFieldNumber, protozero::pbf_wire_type::length_delimited);)
    digests.push_back(reader.get_string());
  return digests;
} catch (const protozero::exception&) {
  return Unreadable();
}

}  // namespace opkiln
