#include "daemon/engine/sharing_handlers.h"

#include "daemon/remote/bundle.h"

namespace opkiln {

Result<> SharingHandlers::CheckView(const std::string& path, const SingleCall& call) {
  return call.CheckView({path, call.requester().sharing.signing_key()}, inputs_);
}

Result<Keyring> SharingHandlers::SigningKeys(const SingleCall& call, Strings& notes) {
  const v1::Sharing& sharing = call.requester().sharing;
  Keyring keys =
      TRY(Keyring::Load(sharing.signing_key(), sharing.trusted_keys(), /*to_sign=*/true));
  remote_.NoteNewKey(keys, sharing, notes);
  return keys;
}

Result<v1::Result> SharingHandlers::Export(const v1::ExportRequest& request,
                                           const SingleCall& call) {
  if (request.path().empty()) return Fail(Code::kInvalid, "the request names no file; set path");
  TRY(CheckView(request.path(), call));
  Strings notes;
  const Keyring keys = TRY(SigningKeys(call, notes));
  v1::ExportRequest wanted = request;
  if (!request.job().empty()) {
    const Strings used = history_.KeysOfJob(request.job());
    if (used.empty())
      return Fail(Code::kInvalid, "the job " + request.job() +
                                      " used no op on this node; export on a node where it ran");
    wanted.mutable_keys()->Add(used.begin(), used.end());
  }
  RecordingFileSystem fs(inputs_, call.requester().since);
  const auto may_export = [&](const records::Run& run) {
    return cache_.Trusted(run, call.requester().sharing, fs).has_value();
  };
  v1::Result result = TRY(ExportBundle(wanted, keys, may_export, store_));
  result.mutable_notes()->Assign(notes.begin(), notes.end());
  return result;
}

Result<v1::Result> SharingHandlers::Import(const v1::ImportRequest& request,
                                           const SingleCall& call) {
  if (request.path().empty()) return Fail(Code::kInvalid, "the request names no file; set path");
  TRY(CheckView(request.path(), call));
  const v1::Sharing& sharing = call.requester().sharing;
  const auto trusting = [&](const std::string& keys) {
    return Keyring::Load(sharing.signing_key(), keys, /*to_sign=*/false);
  };
  const Keyring all =
      TRY(trusting(sharing.trusted_keys() + "," + Join(request.trusted_keys(), ",")));
  return ImportBundle(request.path(), all, TRY(trusting(sharing.trusted_keys())), store_);
}

Result<v1::Result> SharingHandlers::GetKey(const v1::KeyRequest& /*request*/,
                                           const SingleCall& call) {
  TRY(CheckView("", call));
  Strings notes;
  v1::Result result;
  result.set_key(TRY(SigningKeys(call, notes)).public_key());
  result.mutable_notes()->Assign(notes.begin(), notes.end());
  return result;
}

}  // namespace opkiln
