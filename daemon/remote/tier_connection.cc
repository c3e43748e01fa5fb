#include "daemon/remote/tier_connection.h"

#include <spdlog/spdlog.h>

#include <future>
#include <thread>
#include <utility>

#include "common/base/process.h"
#include "common/config/settings.h"
#include "daemon/base/utf8.h"

namespace opkiln {

namespace {

bool StartDetached(auto task) try {
  std::thread(std::move(task)).detach();
  return true;
} catch (const std::system_error&) {
  return false;
}

}  // namespace

TierHealth::TierHealth(const std::string& location, const Clock& clock) : clock_(clock) {
  status_.set_location(WithoutPassword(location));
}

bool TierHealth::IsDown(bool for_writes) const {
  const Lock lock(mutex_);
  return clock_.Now() < (for_writes ? unwritable_until_ : down_until_);
}

void TierHealth::Update(const std::function<void(v1::TierStatus&)>& change) {
  const Lock lock(mutex_);
  change(status_);
}

void TierHealth::Failed(const std::string& why, bool only_writes) {
  const Lock lock(mutex_);
  spdlog::warn("the shared tier {}: {}", Printable(status_.location()), Printable(why));
  status_.set_errors(status_.errors() + 1);
  status_.set_last_error(ValidUtf8(why));
  unwritable_until_ = clock_.Now() + kRest;
  if (!only_writes) down_until_ = unwritable_until_;
}

void TierHealth::Ignored(const std::string& why) {
  const Lock lock(mutex_);
  status_.set_ignored(status_.ignored() + 1);
  status_.set_last_error(ValidUtf8(why));
}

v1::TierStatus TierHealth::Snapshot() const {
  const Lock lock(mutex_);
  v1::TierStatus status = status_;
  status.set_down(clock_.Now() < down_until_);
  return status;
}

void TierHealth::KeepNotes(Strings notes) {
  if (notes.empty()) return;
  const Lock lock(mutex_);
  notes_ = std::move(notes);
  notes_until_ = clock_.Now() < unwritable_until_ ? unwritable_until_ : Time::max();
}

Strings TierHealth::TakeNotes() {
  const Lock lock(mutex_);
  return clock_.Now() < notes_until_ ? std::exchange(notes_, {}) : Strings();
}

TierConnection::TierConnection(v1::Sharing sharing, std::shared_ptr<TierHealth> health,
                               std::shared_ptr<Tier> tier)
    : sharing_(std::move(sharing)),
      health_(std::move(health)),
      has_leases_(tier->has_leases()),
      tier_(std::move(tier)) {
  Allow(1);
}

void TierConnection::Allow(int times) {
  budget_ = times * std::chrono::seconds(sharing_.timeout_seconds());
}

template <typename T>
Result<T> TierConnection::Call(bool writes, std::function<Result<T>(Tier&)> call) {
  if (!tier_ || health_->IsDown(writes))
    return Fail(Code::kTierDown, health_->Snapshot().last_error());
  // The thread drops its pointer before it answers, so that the next request finds the tier pooled.
  std::packaged_task<Result<T>()> task([tier = tier_, call = std::move(call)]() mutable {
    return call(*std::exchange(tier, nullptr));
  });
  std::future<Result<T>> done = task.get_future();
  const auto began = SteadyClock::now();
  Result<T> result = Fail(Code::kSystem, "it did not answer within " +
                                             std::to_string(sharing_.timeout_seconds()) + " s");
  if (!StartDetached(std::move(task)))
    return Fail(Code::kTierDown, FailToStart("a thread", EAGAIN).error().message);
  const bool answered = done.wait_for(budget_) == std::future_status::ready;
  if (answered) result = done.get();
  budget_ -= SteadyClock::now() - began;
  if (result) return result;
  tier_.reset();
  health_->Failed(result.error().message, writes && answered);
  return Fail(Code::kTierDown, result.error().message);
}

void TierConnection::Count(size_t bytes_in, size_t bytes_out) {
  health_->Update([&](v1::TierStatus& status) {
    status.set_requests(status.requests() + 1);
    status.set_bytes_in(status.bytes_in() + static_cast<double>(bytes_in));
    status.set_bytes_out(status.bytes_out() + static_cast<double>(bytes_out));
  });
}

Result<Keyring> TierConnection::LoadKeys() {
  // The key lies in a home folder, which can hang like any shared folder.
  return Call<Keyring>(/*writes=*/false, [sharing = sharing_](Tier&) {
    return Keyring::Load(sharing.signing_key(), sharing.trusted_keys(),
                         /*to_sign=*/!sharing.read_only());
  });
}

Result<Strings> TierConnection::ListEntries(const std::string& bucket) {
  Strings entries =
      TRY(Call<Strings>(/*writes=*/false, [=](Tier& tier) { return tier.ListEntries(bucket); }));
  Count(Join(entries, "").size(), 0);
  return entries;
}

Result<std::optional<std::string>> TierConnection::Get(const std::string& name, size_t limit) {
  std::optional<std::string> blob = TRY(Call<std::optional<std::string>>(
      /*writes=*/false, [=](Tier& tier) { return tier.Get(name, limit); }));
  Count(blob ? blob->size() : 0, 0);
  return blob;
}

Result<> TierConnection::Put(const std::string& name, std::string blob) {
  Count(0, blob.size());
  return Call<void>(/*writes=*/true,
                    [name, blob = std::move(blob)](Tier& tier) { return tier.Put(name, blob); });
}

Result<> TierConnection::PutEntry(const std::string& bucket, const std::string& name,
                                  std::string entry) {
  Count(0, entry.size());
  return Call<void>(/*writes=*/true, [bucket, name, entry = std::move(entry)](Tier& tier) {
    return tier.PutEntry(bucket, name, entry);
  });
}

Result<std::string> TierConnection::Lease(const std::string& name, const std::string& token,
                                          std::chrono::seconds time) {
  Count(0, 0);
  return Call<std::string>(/*writes=*/true,
                           [=](Tier& tier) { return tier.Lease(name, token, time); });
}

void TierConnection::Release(const std::string& name, const std::string& token) {
  Count(0, 0);
  std::ignore = Call<void>(/*writes=*/true, [=](Tier& tier) { return tier.Release(name, token); });
}

void TierConnection::Prune() {
  // A pass over a large folder may be slow, and nobody waits for its end.
  if (!tier_) return;
  std::packaged_task<void()> task([tier = std::move(tier_)] { tier->Prune(); });
  const std::future<void> done = task.get_future();
  if (StartDetached(std::move(task))) done.wait_for(std::chrono::seconds(1));
}

}  // namespace opkiln
