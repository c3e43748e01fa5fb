#include "daemon/inputs/watcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>

#include <array>
#include <climits>

#include "common/base/files.h"

namespace opkiln {
namespace {

constexpr uint32_t kSelf = IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF | IN_DONT_FOLLOW;
// A write through a mapping shows only as the close.
constexpr uint32_t kWrites = IN_MODIFY | IN_CLOSE_WRITE;
// Folders are not watched for writes, or each line of a job's log would cause an event.
constexpr uint32_t kFolderMask = kSelf | IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR;
// IN_MASK_ADD keeps the existing mask, in case the path is a folder that is watched already.
constexpr uint32_t kFileMask = kSelf | kWrites | IN_MASK_ADD;

Fd NewInotify() { return Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)); }

}  // namespace

Watcher::Watcher(size_t max_watches, Listener listener)
    : max_watches_(max_watches),
      listener_(std::move(listener)),
      inotify_(NewInotify()),
      mountinfo_(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC)),
      mounts_(std::make_shared<MountTable>(ReadAll(mountinfo_.get()).value_or(""))) {}

int Watcher::Watch(const std::string& path, bool folder, Id id, int previous) {
  int watch = kNone;
  if (mountinfo_ && (previous != kNone || watched_.size() < max_watches_)) {
    watch = inotify_add_watch(inotify_.get(), path.c_str(), folder ? kFolderMask : kFileMask);
  }
  if (watch != previous) {
    if (watch != kNone) watched_.emplace(watch, id);
    Unwatch(previous, id);
  }
  return watch;
}

void Watcher::Unwatch(int watch, Id id) {
  auto [entry, end] = watched_.equal_range(watch);
  while (entry != end && entry->second != id) ++entry;
  if (entry == end) return;
  watched_.erase(entry);
  if (!watched_.contains(watch)) inotify_rm_watch(inotify_.get(), watch);
}

void Watcher::UnwatchAll() {
  watched_.clear();
  inotify_ = NewInotify();
}

void Watcher::Drain() {
  std::array<pollfd, 2> ready = {{{.fd = inotify_.get(), .events = POLLIN, .revents = 0},
                                  {.fd = mountinfo_.get(), .events = POLLPRI, .revents = 0}}};
  if (TEMP_FAILURE_RETRY(poll(ready.data(), ready.size(), 0)) < 0) return listener_.lost_events();
  if (ready[0].revents != 0) ReadEvents();
  if (ready[1].revents != 0) ReadMounts();
}

void Watcher::ReadEvents() {
  alignas(inotify_event) std::array<char, 32768> buffer;
  // A read with room to spare has emptied the queue.
  constexpr ssize_t kFull = buffer.size() - sizeof(inotify_event) - NAME_MAX - 1 - 16;
  for (ssize_t size = kFull; size >= kFull;) {
    size = read(inotify_.get(), buffer.data(), buffer.size());
    for (ssize_t offset = 0; offset < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[offset]);
      offset += static_cast<ssize_t>(sizeof(event) + event.len);
      if ((event.mask & IN_Q_OVERFLOW) != 0) listener_.lost_events();
      // The entry's own watch reports its attributes.
      if (event.len > 0 && (event.mask & IN_ATTRIB) != 0) continue;
      for (auto [entry, end] = watched_.equal_range(event.wd); entry != end; ++entry) {
        listener_.changed(entry->second, event.len > 0 ? event.name : "",
                          (event.mask & kWrites) != 0);
      }
      if ((event.mask & IN_IGNORED) != 0) watched_.erase(event.wd);
    }
  }
}

void Watcher::ReadMounts() {
  lseek(mountinfo_.get(), 0, SEEK_SET);
  const auto previous =
      std::exchange(mounts_, std::make_shared<MountTable>(ReadAll(mountinfo_.get()).value_or("")));
  const Strings points = mounts_->ChangedPoints(*previous);
  for (const std::string& point : points) listener_.remounted(point);
  // Mount ids and device numbers are reused, so a file system that was swapped
  // for another can leave the table as it was.
  if (points.empty()) listener_.remounted("/");
}

}  // namespace opkiln
