#include "daemon/engine/wait_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace opkiln {

Result<WaitList::Joined> WaitList::Add(const Digest& key, Caller caller) {
  const Lock lock(mutex_);
  if (closed_) return Stopping();
  if (calls_.size() >= kMaxCalls && !calls_.contains(key)) {
    return Fail(Code::kSystem, fmt::format("{} different builds are waiting, which is the limit; "
                                           "ask again when some are done",
                                           kMaxCalls));
  }
  const auto [entry, is_first] = calls_.try_emplace(key);
  Call& call = entry->second;
  call.progress->AddCaller(caller.cgroup, caller.id.job());
  call.waiters.push_back({std::move(caller), clock_.Now()});
  return Joined{call.progress, is_first};
}

std::vector<Caller> WaitList::Callers(const Digest& key) {
  std::vector<Caller> callers;
  const Lock lock(mutex_);
  for (const Waiter& waiter : calls_.at(key).waiters) callers.push_back(waiter.caller);
  return callers;
}

std::vector<Caller> WaitList::Take(const Digest& key,
                                   const std::function<bool(const Caller&)>& wanted) {
  std::vector<Caller> taken;
  const Lock lock(mutex_);
  std::vector<Waiter>& waiters = calls_.at(key).waiters;
  for (Waiter& waiter : std::exchange(waiters, {})) {
    wanted(waiter.caller) ? taken.push_back(std::move(waiter.caller))
                          : waiters.push_back(std::move(waiter));
  }
  return taken;
}

bool WaitList::EndIfEmpty(const Digest& key) {
  Touch();
  const Lock lock(mutex_);
  return calls_.at(key).waiters.empty() && calls_.erase(key) > 0;
}

v1::Progress WaitList::Call::Snapshot() const {
  v1::Progress snapshot = progress->Snapshot();
  snapshot.set_waiting(std::ranges::count_if(
      waiters, [](const Waiter& waiter) { return !waiter.caller.reply->abandoned(); }));
  return snapshot;
}

void WaitList::SendProgress() {
  std::vector<std::pair<std::shared_ptr<Reply>, v1::Progress>> events;
  {
    const Time now = clock_.Now();
    const Lock lock(mutex_);
    for (auto& [key, call] : calls_) {
      std::optional<v1::Progress> progress;
      bool is_shown = false;
      for (Waiter& waiter : call.waiters) {
        const Caller& caller = waiter.caller;
        if (caller.reply->abandoned()) continue;
        // One caller shows the progress. The others only need to know that the daemon lives, and
        // a message each second to each of thousands would cost more than all their other work.
        const bool shows = caller.shows_progress && !std::exchange(is_shown, true);
        const bool is_news = shows && !call.progress->OnlyWaits();
        if (!is_news && now + std::chrono::seconds(1) - waiter.last_sent <= caller.heartbeat)
          continue;
        waiter.last_sent = now;
        if (!progress) progress = call.Snapshot();
        events.emplace_back(caller.reply, *progress).second.set_show(shows);
      }
    }
  }
  for (const auto& [reply, progress] : events) reply->Progress(progress);
}

void WaitList::FailIf(const std::function<bool(const Call&)>& doomed, const Error& error) {
  std::vector<std::shared_ptr<Reply>> replies;
  {
    const Lock lock(mutex_);
    for (auto& [key, call] : calls_) {
      if (!doomed(call)) continue;
      for (Waiter& waiter : std::exchange(call.waiters, {}))
        replies.push_back(std::move(waiter.caller.reply));
    }
  }
  for (const auto& reply : replies) reply->Finish(std::unexpected(error));
}

void WaitList::FailStalled(Duration time, const Error& error) {
  FailIf(
      [&](const Call& call) {
        return call.progress->StillFor() > time && !call.progress->OnlyWaits();
      },
      error);
}

void WaitList::Close() {
  {
    const Lock lock(mutex_);
    closed_ = true;
  }
  FailIf([](const Call&) { return true; }, Stopping().error());
}

bool WaitList::CloseIfIdle() {
  const Lock lock(mutex_);
  closed_ = closed_ || calls_.empty();
  return closed_;
}

void WaitList::Describe(v1::Status& status) {
  const Lock lock(mutex_);
  for (const auto& [key, call] : calls_) {
    v1::Progress progress = call.Snapshot();
    for (const Waiter& waiter : call.waiters) {
      if (!waiter.caller.reply->abandoned()) *progress.add_callers() = waiter.caller.id;
    }
    if (!progress.steps().empty()) *status.add_builds() = std::move(progress);
  }
}

Duration WaitList::IdleFor() {
  const Lock lock(mutex_);
  return calls_.empty() ? clock_.Now() - last_active_.load() : Duration::zero();
}

}  // namespace opkiln
