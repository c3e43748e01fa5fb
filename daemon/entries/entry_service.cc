#include "daemon/entries/entry_service.h"

#include <utility>

namespace opkiln {
namespace {

// A kernel compiles in about a second, so a waiting node looks more often than it does for an op.
constexpr std::chrono::milliseconds kLongestPauseForEntries{100};

EntryService::Answer Miss(v1::FoundEntry::State state, Strings notes = {}) {
  EntryService::Answer answer{.notes = std::move(notes)};
  answer.entry.set_state(state);
  return answer;
}

}  // namespace

void EntryService::Get(Query query, Done done) {
  Try(std::make_shared<Lookup>(std::move(query), std::move(done), clock_.Now()));
}

// NOLINTBEGIN(misc-no-recursion): a lookup starts again only after another caller's lease or put.
void EntryService::Try(const std::shared_ptr<Lookup>& lookup) {
  const Query& query = lookup->query;
  if (ServeFromStore(*lookup)) return;
  if (!query.wants_lease) return AskTier(lookup, std::nullopt);
  const auto wake = [this, lookup](bool may_wait_again) {
    lookup->has_waited = true;
    if (!may_wait_again) lookup->query.patience = {};
    Try(lookup);
  };
  const EntryLeases::Claim claim =
      leases_.Take(query.name, {query.caller, query.is_abandoned, wake}, query.patience);
  if (claim.waits) return;
  if (!claim.ticket) return lookup->done(Miss(v1::FoundEntry::STATE_BUSY));
  // The last holder may have stored the entry between the look and the claim.
  if (!ServeFromStore(*lookup)) return AskTier(lookup, claim.ticket);
  leases_.End(query.name.id, claim.ticket, /*may_wait_again=*/true);
}

void EntryService::AskTier(const std::shared_ptr<Lookup>& lookup,
                           std::optional<EntryLeases::Ticket> ticket) {
  const Query& query = lookup->query;
  const bool may_wait = query.patience > Duration::zero();
  FetchRequest request{
      .cancelled =
          [this, lookup, ticket, may_wait] {
            return lookup->query.is_abandoned() ||
                   !leases_.IsHeld(lookup->query.name.id, ticket.value_or(0)) ||
                   (may_wait && clock_.Now() >= lookup->began + lookup->query.patience);
          },
      .passes_notes_on = query.passes_notes_on,
      .wants_lease = ticket.has_value(),
      .max_builders_waited_for = may_wait ? 1U : 0U,
      .longest_pause = kLongestPauseForEntries};
  cache_.Fetch(query.name, query.filter, std::move(request),
               [this, lookup, ticket](EntryCache::Fetched fetched) {
                 if (fetched.entry) {
                   Serve(*lookup, *fetched.entry, v1::OUTCOME_FETCHED);
                   cache_.Keep(lookup->query.name, *std::move(fetched.entry));
                   if (ticket) leases_.End(lookup->query.name.id, ticket, /*may_wait_again=*/true);
                   return;
                 }
                 if (ticket) return OnTierMiss(lookup, *ticket, std::move(fetched));
                 lookup->done(Miss(v1::FoundEntry::STATE_UNSPECIFIED, std::move(fetched.notes)));
               });
}

void EntryService::OnTierMiss(const std::shared_ptr<Lookup>& lookup, EntryLeases::Ticket ticket,
                              EntryCache::Fetched fetched) {
  const Query& query = lookup->query;
  // A caller that has waited for another node in vain compiles, and this node's others wait for it.
  const bool goes_on_elsewhere = fetched.is_leased_elsewhere && query.patience == Duration::zero();
  if (goes_on_elsewhere || query.is_abandoned()) {
    leases_.End(query.name.id, ticket, /*may_wait_again=*/true);
    return lookup->done(Miss(v1::FoundEntry::STATE_BUSY));
  }
  if (!leases_.BeginCompile(query.name.id, ticket, std::move(fetched.lease))) return Try(lookup);
  Answer answer = Miss(v1::FoundEntry::STATE_LEASED, std::move(fetched.notes));
  answer.release = [this, name = query.name, caller = query.caller, ticket] {
    if (const auto ended = leases_.End(name.id, ticket, /*may_wait_again=*/false))
      log_.Failed(name, caller, ended->seconds);
  };
  lookup->done(std::move(answer));
}
// NOLINTEND(misc-no-recursion)

bool EntryService::ServeFromStore(Lookup& lookup) {
  const Query& query = lookup.query;
  std::optional<StoredEntry> entry = cache_.Find(query.name, query.filter);
  if (!entry) return false;
  cache_.UploadIfOwed(query.name, *entry, query.filter.sharing);
  Serve(lookup, *std::move(entry), lookup.has_waited ? v1::OUTCOME_JOINED : v1::OUTCOME_HIT);
  return true;
}

void EntryService::Serve(Lookup& lookup, StoredEntry entry, v1::Outcome outcome) {
  log_.Served(lookup.query.name, outcome, entry.run, lookup.query.caller,
              Seconds(clock_.Now() - lookup.began));
  Answer answer;
  answer.entry.set_state(v1::FoundEntry::STATE_FOUND);
  answer.entry.set_version(entry.version());
  answer.entry.set_value(std::move(entry.value));
  lookup.done(std::move(answer));
}

bool EntryService::RecordUse(const Query& query) {
  const std::optional<StoredEntry> entry = cache_.Use(query.name, query.filter);
  if (!entry) return false;
  cache_.UploadIfOwed(query.name, *entry, query.filter.sharing);
  log_.Served(query.name, v1::OUTCOME_HIT, entry->run, query.caller, 0);
  return true;
}

Result<> EntryService::Put(const EntryName& name, const v1::NewEntry& entry,
                           const v1::Sharing& sharing, const v1::Waiter& caller) {
  const Result<StoredEntry> stored = cache_.Add(name, entry, sharing);
  std::optional<EntryLeases::Ended> ended =
      leases_.End(name.id, std::nullopt, /*may_wait_again=*/stored.has_value());
  if (!stored) return std::unexpected(stored.error());
  cache_.Upload(name, *stored, sharing, entry.replaces(),
                ended ? std::move(ended->cluster_lease) : nullptr);
  log_.Compiled(name, entry, caller);
  return {};
}

void EntryService::Describe(v1::Status& status) {
  leases_.Describe(status);
  log_.Describe(status);
}

}  // namespace opkiln
