#include "daemon/entries/entry_leases.h"

#include <fmt/core.h>

#include <utility>

namespace opkiln {

EntryLeases::Claim EntryLeases::Take(const EntryName& name, Waiter caller, Duration patience) {
  const Time now = tasks_.clock().Now();
  const Lock lock(mutex_);
  const Ticket ticket = ++last_ticket_;
  const auto [lease, was_free] =
      leases_.try_emplace(name.id, Held{ticket, name.name, caller.id, now});
  if (was_free) return {.ticket = ticket};
  const Duration left = lease->second.began + patience - now;
  if (left <= Duration::zero()) return {};
  lease->second.waiters.emplace(ticket, std::move(caller));
  tasks_.After(left, [this, id = name.id, ticket] { StopWaiting(id, ticket); });
  return {.waits = true};
}

void EntryLeases::StopWaiting(const Digest& id, Ticket waiter) {
  const Lock lock(mutex_);
  const auto lease = leases_.find(id);
  if (lease == leases_.end()) return;
  if (auto waiting = lease->second.waiters.extract(waiter))
    tasks_.Post(std::bind_front(std::move(waiting.mapped().wake), false));
}

bool EntryLeases::IsHeld(const Digest& id, Ticket ticket) {
  const Lock lock(mutex_);
  const auto lease = leases_.find(id);
  return lease != leases_.end() && lease->second.ticket == ticket;
}

bool EntryLeases::BeginCompile(const Digest& id, Ticket ticket,
                               std::shared_ptr<Lease> cluster_lease) {
  const Lock lock(mutex_);
  const auto lease = leases_.find(id);
  if (lease == leases_.end() || lease->second.ticket != ticket) return false;
  lease->second.compiling_since = tasks_.clock().Now();
  lease->second.cluster_lease = std::move(cluster_lease);
  return true;
}

std::optional<EntryLeases::Ended> EntryLeases::End(const Digest& id, std::optional<Ticket> ticket,
                                                   bool may_wait_again) {
  const Time now = tasks_.clock().Now();
  const Lock lock(mutex_);
  const auto lease = leases_.find(id);
  if (lease == leases_.end() || (ticket && lease->second.ticket != ticket)) return std::nullopt;
  Held held = std::move(leases_.extract(lease).mapped());
  for (auto& [number, waiter] : held.waiters)
    tasks_.Post(std::bind_front(std::move(waiter.wake), may_wait_again));
  return Ended{std::move(held.cluster_lease), Seconds(now - held.compiling_since.value_or(now))};
}

void EntryLeases::Clear() {
  const Lock lock(mutex_);
  leases_.clear();
}

bool EntryLeases::empty() {
  const Lock lock(mutex_);
  return leases_.empty();
}

void EntryLeases::Describe(v1::Status& status) {
  const Time now = tasks_.clock().Now();
  const Lock lock(mutex_);
  for (const auto& [id, held] : leases_) {
    v1::Progress& build = *status.add_builds();
    build.set_op(held.name);
    for (const auto& [number, waiter] : held.waiters) {
      if (!waiter.is_abandoned()) *build.add_callers() = waiter.id;
    }
    build.set_waiting(build.callers_size());
    const std::string& rank = held.holder.rank();
    v1::Step& step = *build.add_steps();
    step.set_label(held.compiling_since
                       ? fmt::format("compiling in {}pid {}",
                                     rank.empty() ? "" : "rank " + rank + ", ", held.holder.pid())
                       : "waiting for the shared tier or another node");
    step.set_seconds(Seconds(now - held.compiling_since.value_or(held.began)));
  }
}

}  // namespace opkiln
