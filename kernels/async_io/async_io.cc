// It keeps to C headers, which makes it build in a fraction of a second.

#include "async_io.h"

#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct AioRequest {
  // Bytes `begin` to `end` of the file, and `data` holds the first.
  char* data;
  int64_t begin, end;
  bool write;
  // O_DIRECT takes whole pages only, so the ends go through the page cache.
  int cached, direct;
  dev_t device;
  ino_t inode;

  int64_t next;  // The first byte that has not been started.
  int running;
  int error;
  bool done;
  AioRequest* later;
};

namespace {

// One block in flight.
struct Slot {
  iocb call;
  AioRequest* request;
  int64_t at, size;
  char* bounce;  // Aligned memory, for a request whose own is not.
  bool bounced;
  Slot* next_free;
};

bool Overlap(int64_t a, int64_t a_end, int64_t b, int64_t b_end) { return a < b_end && b < a_end; }

bool Disturbs(const AioRequest& a, const AioRequest& b, int64_t page) {
  const auto address = [](const AioRequest& of) { return reinterpret_cast<intptr_t>(of.data); };
  const bool same_file = a.device == b.device && a.inode == b.inode;
  return ((a.write || b.write) && same_file &&
          Overlap(a.begin / page, (a.end + page - 1) / page, b.begin / page,
                  (b.end + page - 1) / page)) ||
         ((!a.write || !b.write) && Overlap(address(a), address(a) + a.end - a.begin, address(b),
                                            address(b) + b.end - b.begin));
}

// For what AIO cannot do or has left undone.
void MoveNow(AioRequest& request, int64_t at, int64_t end) {
  while (at < end && request.error == 0) {
    char* const data = request.data + (at - request.begin);
    const ssize_t moved = request.write ? pwrite(request.cached, data, end - at, at)
                                        : pread(request.cached, data, end - at, at);
    if (moved > 0) at += moved;
    if (moved == 0) request.error = request.write ? ENOSPC : ENODATA;
    if (moved < 0 && errno != EINTR) request.error = errno;
  }
}

}  // namespace

struct AioQueue {
  int depth = 0;
  int64_t block_size = 0;
  bool direct = false;
  const int64_t page = sysconf(_SC_PAGESIZE);

  pthread_t worker{};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
  AioRequest* submitted = nullptr;  // In their order.
  AioRequest** submitted_end = &submitted;
  bool closing = false;

  // The worker's own.
  io_context_t context = nullptr;
  Slot* slots = nullptr;
  io_event* events = nullptr;
  Slot* free_slots = nullptr;
  AioRequest* active = nullptr;
  int running = 0;

  ~AioQueue() {
    if (context != nullptr) io_destroy(context);
    for (int i = 0; slots != nullptr && i < depth; ++i) free(slots[i].bounce);
    delete[] slots;
    delete[] events;
  }

  void Work() {
    for (AioRequest* current = nullptr;;) {
      while (free_slots != nullptr) {
        if (current == nullptr) current = Take();
        if (current == nullptr) break;
        StartBlock(*current);
        if (current->next < current->end && current->error == 0) continue;
        current->next = current->end;
        FinishIfDone(current);
        current = nullptr;
      }
      if (running == 0 && current == nullptr && !AwaitRequest()) return;
      if (running > 0) Reap();
    }
  }

  // The next request, unless it has to wait for an active one.
  AioRequest* Take() {
    pthread_mutex_lock(&mutex);
    AioRequest* request = submitted;
    for (const AioRequest* other = active; request != nullptr && other != nullptr;
         other = other->later) {
      if (Disturbs(*request, *other, page)) request = nullptr;
    }
    if (request != nullptr) submitted = request->later;
    if (submitted == nullptr) submitted_end = &submitted;
    pthread_mutex_unlock(&mutex);
    if (request == nullptr) return nullptr;
    request->later = active;
    active = request;
    // A write that extends a file would otherwise block in io_submit().
    struct stat info{};
    if (request->write && request->direct >= 0 && request->end - request->begin > block_size &&
        fstat(request->cached, &info) == 0 && info.st_size < request->end &&
        fallocate(request->cached, 0, request->begin, request->end - request->begin) != 0 &&
        (errno == ENOSPC || errno == EDQUOT)) {
      request->error = errno;
    }
    return request;
  }

  bool AwaitRequest() {
    pthread_mutex_lock(&mutex);
    while (submitted == nullptr && !closing) pthread_cond_wait(&changed, &mutex);
    const bool any = submitted != nullptr;
    pthread_mutex_unlock(&mutex);
    return any;
  }

  void StartBlock(AioRequest& request) {
    const int64_t at = request.next;
    const int64_t left = request.end - at;
    const int64_t to_page = page - (at % page);
    const bool whole_pages = to_page == page && left >= page;
    const int64_t size = !whole_pages        ? (left < to_page ? left : to_page)
                         : left < block_size ? left / page * page
                                             : block_size;
    request.next += size;
    if (!whole_pages || request.error != 0) return MoveNow(request, at, at + size);

    Slot& slot = *free_slots;
    char* data = request.data + (at - request.begin);
    slot.bounced = request.direct >= 0 && reinterpret_cast<uintptr_t>(data) % page != 0;
    if (slot.bounced) {
      if (slot.bounce == nullptr) slot.bounce = static_cast<char*>(aligned_alloc(page, block_size));
      if (slot.bounce == nullptr) return MoveNow(request, at, at + size);
      if (request.write) memcpy(slot.bounce, data, size);
      data = slot.bounce;
    }
    (request.write ? io_prep_pwrite : io_prep_pread)(
        &slot.call, request.direct >= 0 ? request.direct : request.cached, data, size, at);
    slot.call.data = &slot;
    iocb* call = &slot.call;
    if (io_submit(context, 1, &call) != 1) return MoveNow(request, at, at + size);
    slot.request = &request;
    slot.at = at;
    slot.size = size;
    free_slots = slot.next_free;
    ++request.running;
    ++running;
  }

  void Reap() {
    const int count = io_getevents(context, 1, depth, events, nullptr);
    for (int i = 0; i < count; ++i) {
      Slot& slot = *static_cast<Slot*>(events[i].data);
      AioRequest& request = *slot.request;
      const auto result = static_cast<int64_t>(events[i].res);
      const int64_t moved = result > 0 ? result : 0;
      if (slot.bounced && !request.write)
        memcpy(request.data + (slot.at - request.begin), slot.bounce, moved);
      // EINVAL is from a disk whose blocks are larger than a page.
      if (result < 0 && result != -EINVAL && request.error == 0)
        request.error = static_cast<int>(-result);
      MoveNow(request, slot.at + moved, slot.at + slot.size);
      slot.next_free = free_slots;
      free_slots = &slot;
      --running;
      --request.running;
      FinishIfDone(&request);
    }
  }

  void FinishIfDone(AioRequest* request) {
    if (request->running > 0 || request->next < request->end) return;
    if (request->direct >= 0) close(request->direct);
    // NFS tells of a full disk only now.
    if (close(request->cached) != 0 && request->error == 0) request->error = errno;
    AioRequest** link = &active;
    while (*link != request) link = &(*link)->later;
    *link = request->later;
    pthread_mutex_lock(&mutex);
    request->done = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
  }
};

int AioOpen(int queue_depth, int64_t block_size, bool direct, AioQueue** queue) {
  auto* made = new AioQueue{queue_depth, block_size, direct};
  int error = queue_depth < 1 || block_size < 1 || block_size % made->page != 0
                  ? EINVAL
                  : -io_setup(queue_depth, &made->context);
  if (error == 0) {
    made->slots = new Slot[queue_depth]();
    made->events = new io_event[queue_depth];
    for (int i = 1; i < queue_depth; ++i) made->slots[i - 1].next_free = &made->slots[i];
    made->free_slots = made->slots;
    // Signals are for the program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(
        &made->worker, nullptr,
        [](void* self) -> void* {
          static_cast<AioQueue*>(self)->Work();
          return nullptr;
        },
        made);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  if (error != 0) delete made;
  *queue = error == 0 ? made : nullptr;
  return error;
}

void AioClose(AioQueue* queue) {
  pthread_mutex_lock(&queue->mutex);
  queue->closing = true;
  pthread_cond_broadcast(&queue->changed);
  pthread_mutex_unlock(&queue->mutex);
  pthread_join(queue->worker, nullptr);
  delete queue;
}

int AioSubmit(AioQueue* queue, const char* path, void* data, int64_t size, int64_t offset,
              bool write, AioRequest** request) {
  // Without O_NONBLOCK, a named pipe would hold up the caller.
  const int flags = O_CLOEXEC | (write ? O_WRONLY : O_RDONLY);
  const int cached = open(path, flags | O_NONBLOCK | (write ? O_CREAT : 0), 0666);
  if (cached < 0) return errno;
  struct stat info{};
  fstat(cached, &info);
  fcntl(cached, F_SETFL, 0);
  // Some file systems have no O_DIRECT.
  const int direct = queue->direct && (S_ISREG(info.st_mode) || S_ISBLK(info.st_mode))
                         ? open(path, flags | O_DIRECT)
                         : -1;
  *request = new AioRequest{static_cast<char*>(data),
                            offset,
                            offset + size,
                            write,
                            cached,
                            direct,
                            info.st_dev,
                            info.st_ino,
                            offset};
  pthread_mutex_lock(&queue->mutex);
  *queue->submitted_end = *request;
  queue->submitted_end = &(*request)->later;
  pthread_cond_broadcast(&queue->changed);
  pthread_mutex_unlock(&queue->mutex);
  return 0;
}

int AioWait(AioQueue* queue, AioRequest* request, int milliseconds) {
  timespec until{};
  clock_gettime(CLOCK_REALTIME, &until);
  const int64_t nanoseconds = until.tv_nsec + (milliseconds * int64_t{1'000'000});
  until = {until.tv_sec + (nanoseconds / 1'000'000'000), nanoseconds % 1'000'000'000};
  pthread_mutex_lock(&queue->mutex);
  while (!request->done && pthread_cond_timedwait(&queue->changed, &queue->mutex, &until) == 0) {
  }
  const int error = request->done ? request->error : -1;
  pthread_mutex_unlock(&queue->mutex);
  return error;
}

void AioFree(AioRequest* request) { delete request; }
