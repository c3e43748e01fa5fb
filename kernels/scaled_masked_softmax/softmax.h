// softmax(scale * x) over the keys, where masked keys get 0. A row with no key left is all 0.
#ifndef OPKILN_KERNELS_SCALED_MASKED_SOFTMAX_SOFTMAX_H_
#define OPKILN_KERNELS_SCALED_MASKED_SOFTMAX_SOFTMAX_H_

#include <cstdint>

extern "C" {

enum SoftmaxType : uint8_t { kSoftmaxFp32, kSoftmaxBf16, kSoftmaxFp16 };

// The tensors are contiguous, with the shape [batches, heads, queries, keys].
struct SoftmaxCall {
  const void* input;   // The scores, or going backward the forward pass's output.
  const void* change;  // Null going forward, and else the output's gradient.
  void* output;
  // Null, or a byte for each key, which is not 0 where the key is masked. Its
  // strides are in bytes, and 0 where it is broadcast.
  const uint8_t* mask;
  int64_t mask_batch_stride, mask_head_stride, mask_query_stride;
  int64_t batches, heads, queries, keys;
  int64_t type;
  // Also masks the keys after each query. The last query is taken to be the last key.
  int64_t causal;
  double scale;
};

// Queues the work on `stream`. Returns null, or the text of an error.
const char* Softmax(const SoftmaxCall* call, int device, void* stream);
}

#endif  // OPKILN_KERNELS_SCALED_MASKED_SOFTMAX_SOFTMAX_H_
