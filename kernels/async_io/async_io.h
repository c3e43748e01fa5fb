// Reads and writes files on a thread of its own, with Linux's native AIO.
//
// Errors are errno values. Requests run side by side, except that one waits for
// each earlier one whose memory or part of a file it would disturb.
#ifndef OPKILN_KERNELS_ASYNC_IO_ASYNC_IO_H_
#define OPKILN_KERNELS_ASYNC_IO_ASYNC_IO_H_

#include <cstdint>

extern "C" {

struct AioQueue;
struct AioRequest;

// `block_size` is a multiple of the page size.
int AioOpen(int queue_depth, int64_t block_size, bool direct, AioQueue** queue);
// Finishes all requests first.
void AioClose(AioQueue* queue);

// Opens the file, which a write creates. `data` is in use until AioWait() says otherwise.
int AioSubmit(AioQueue* queue, const char* path, void* data, int64_t size, int64_t offset,
              bool write, AioRequest** request);

// -1 while it runs. Otherwise its error, or 0.
// A read past the end of the file gives ENODATA.
int AioWait(AioQueue* queue, AioRequest* request, int milliseconds);
// For a request that has ended.
void AioFree(AioRequest* request);
}

#endif  // OPKILN_KERNELS_ASYNC_IO_ASYNC_IO_H_
