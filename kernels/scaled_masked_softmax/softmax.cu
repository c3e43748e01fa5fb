// A team of threads takes each row, and holds up to 16,384 keys of it in
// registers, so that memory is read once and written once. A longer row is read twice.

#include "gpu.h"
#include "softmax.h"

namespace {

constexpr int kHeld = 32;  // Keys of one thread.
constexpr int kWarp = 32;  // AMD's are this wide or twice that.
constexpr int kMaxTeam = 512;
constexpr int kSmallBlock = 128;

// By its bits, since the toolkits' own types need newer GPUs.
struct Bf16 {
  uint16_t bits;
};

__device__ float Widen(float x) { return x; }
__device__ float Widen(__half x) { return __half2float(x); }
__device__ float Widen(Bf16 x) { return __uint_as_float(static_cast<unsigned>(x.bits) << 16); }
__device__ void Narrow(float x, float& to) { to = x; }
__device__ void Narrow(float x, __half& to) { to = __float2half(x); }
__device__ void Narrow(float x, Bf16& to) {
  const unsigned bits = __float_as_uint(x);
  to.bits = x != x ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// Neighbours that one instruction moves.
template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T at[kWidth];
};

// Over the team, which is the block's x.
template <typename Combine>
__device__ float Reduce(float value, Combine combine) {
  for (unsigned distance = 1; distance < blockDim.x && distance < kWarp; distance *= 2) {
    value = combine(value, SHUFFLE_XOR(value, distance));
  }
  if (blockDim.x <= kWarp) return value;
  __shared__ float of_warps[kMaxTeam / kWarp];
  float* const ours = of_warps + (threadIdx.y * blockDim.x / kWarp);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) ours[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = ours[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, ours[warp]);
  return value;
}

__device__ float Sum(float value) {
  return Reduce(value, [](float a, float b) { return a + b; });
}

// One thread's part of a row. A thread past the last row has no keys, and still
// takes part in the team's shuffles.
template <typename T, int kWidth>
struct Row {
  __device__ explicit Row(const SoftmaxCall& call)
      : number((static_cast<int64_t>(blockIdx.x) * blockDim.y) + threadIdx.y),
        start(number * call.keys),
        keys(number < call.batches * call.heads * call.queries ? call.keys : 0) {}

  // The keys that the team holds at once.
  __device__ int64_t tile() const { return blockDim.x * kHeld; }

  // Calls `visit` with the place among the held values, and the key, of each pack.
  template <typename Visit>
  __device__ void ForEachPack(int64_t first, Visit visit) const {
#pragma unroll
    for (int held = 0; held < kHeld; held += kWidth)
      visit(held, first + (held * blockDim.x) + (threadIdx.x * kWidth));
  }

  __device__ Pack<T, kWidth> Read(const void* from, int64_t key) const {
    return *reinterpret_cast<const Pack<T, kWidth>*>(static_cast<const T*>(from) + start + key);
  }

  template <typename Value>
  __device__ void Write(void* to, int64_t first, Value value) const {
    ForEachPack(first, [&](int held, int64_t key) {
      if (key >= keys) return;
      Pack<T, kWidth> pack;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) Narrow(value(held + i), pack.at[i]);
      *reinterpret_cast<Pack<T, kWidth>*>(static_cast<T*>(to) + start + key) = pack;
    });
  }

  const int64_t number, start, keys;
};

template <typename T, int kWidth>
__global__ void __launch_bounds__(kMaxTeam) Forward(const SoftmaxCall call, const float scale) {
  const Row<T, kWidth> row(call);
  const int64_t query = row.number % call.queries;
  const int64_t head = row.number / call.queries;
  const int64_t seen =
      call.causal != 0 && row.keys > 0 ? query + 1 + call.keys - call.queries : row.keys;
  const int64_t mask_start = (head / call.heads * call.mask_batch_stride) +
                             (head % call.heads * call.mask_head_stride) +
                             (query * call.mask_query_stride);
  float values[kHeld];
  const auto read = [&](int64_t first) {
    row.ForEachPack(first, [&](int held, int64_t key) {
      Pack<T, kWidth> scores{};
      Pack<uint8_t, kWidth> masked{};
      if (key < seen) scores = row.Read(call.input, key);
      if (key < seen && call.mask != nullptr)
        masked = *reinterpret_cast<const Pack<uint8_t, kWidth>*>(call.mask + mask_start + key);
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[held + i] =
            key + i < seen && masked.at[i] == 0 ? Widen(scores.at[i]) * scale : -INFINITY;
    });
  };
  // While all keys are masked there is no largest, and any shift gives zeros.
  const auto shift_of = [](float most) { return most == -INFINITY ? 0.0F : most; };
  const auto exponentiate = [&](float most) {
    float sum = 0;
#pragma unroll
    for (float& value : values) sum += value = __expf(value - shift_of(most));
    return sum;
  };

  float most = -INFINITY;
  float sum = 0;
  for (int64_t first = 0; first < call.keys; first += row.tile()) {
    read(first);
    const float before = most;
#pragma unroll
    for (const float value : values) most = fmaxf(most, value);
    most = Reduce(most, [](float a, float b) { return fmaxf(a, b); });
    sum = (sum * __expf(before - shift_of(most))) + exponentiate(most);
  }
  sum = Sum(sum);
  const float factor = sum == 0 ? 0.0F : 1 / sum;
  for (int64_t first = 0; first < call.keys; first += row.tile()) {
    if (call.keys > row.tile()) {
      read(first);
      exponentiate(most);
    }
    row.Write(call.output, first, [&](int held) { return values[held] * factor; });
  }
}

// A masked key's output is 0, and so its gradient is too.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kMaxTeam) Backward(const SoftmaxCall call, const float scale) {
  const Row<T, kWidth> row(call);
  float outputs[kHeld];
  float products[kHeld];
  const auto read = [&](int64_t first) {
    float sum = 0;
    row.ForEachPack(first, [&](int held, int64_t key) {
      Pack<T, kWidth> output{};
      Pack<T, kWidth> change{};
      if (key < row.keys) output = row.Read(call.input, key);
      if (key < row.keys) change = row.Read(call.change, key);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float y = outputs[held + i] = Widen(output.at[i]);
        sum += products[held + i] = y == 0 ? 0.0F : y * Widen(change.at[i]);
      }
    });
    return sum;
  };
  float sum = 0;
  for (int64_t first = 0; first < call.keys; first += row.tile()) sum += read(first);
  sum = Sum(sum);
  for (int64_t first = 0; first < call.keys; first += row.tile()) {
    if (call.keys > row.tile()) read(first);
    row.Write(call.output, first,
              [&](int held) { return scale * (products[held] - (outputs[held] * sum)); });
  }
}

template <typename T>
const char* Launch(const SoftmaxCall& call, void* stream) {
  constexpr int kWidth = 16 / sizeof(T);
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const bool packed =
      (address(call.input) | address(call.change) | address(call.output)) % 16 == 0 &&
      (address(call.mask) | call.mask_batch_stride | call.mask_head_stride |
       call.mask_query_stride | call.keys) %
              kWidth ==
          0;
  unsigned team = 1;
  while (team < kMaxTeam && team * kHeld < call.keys) team *= 2;
  const dim3 block(team, team < kSmallBlock ? kSmallBlock / team : 1);
  const int64_t blocks = ((call.batches * call.heads * call.queries) + block.y - 1) / block.y;
  if (blocks > INT32_MAX) return "the tensor has too many rows for one call";
  const auto kernel = call.change == nullptr ? (packed ? Forward<T, kWidth> : Forward<T, 1>)
                                             : (packed ? Backward<T, kWidth> : Backward<T, 1>);
  kernel<<<dim3(blocks), block, 0, static_cast<GPU(Stream_t)>(stream)>>>(
      call, static_cast<float>(call.scale));
  const GPU(Error_t) error = GPU(GetLastError)();
  return error == GPU(Success) ? nullptr : GPU(GetErrorString)(error);
}

}  // namespace

const char* Softmax(const SoftmaxCall* call, int device, void* stream) {
  if (call->batches * call->heads * call->queries * call->keys == 0) return nullptr;
  if (const GPU(Error_t) error = GPU(SetDevice)(device); error != GPU(Success))
    return GPU(GetErrorString)(error);
  if (call->type == kSoftmaxFp32) return Launch<float>(*call, stream);
  return call->type == kSoftmaxBf16 ? Launch<Bf16>(*call, stream) : Launch<__half>(*call, stream);
}
