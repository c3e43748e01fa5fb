#include "adam.h"

#include "lanes.h"

namespace adam {
namespace {

// Threads get whole blocks, so that no two write to one cache line.
constexpr int64_t kBlock = 1024;
// Waking a thread takes as long as this many blocks.
constexpr int64_t kBlocksPerThread = 16;

struct Coefficients {
  Coefficients(const AdamGroup& group, int64_t step)
      : sign(group.maximize != 0 ? -1 : 1),
        decay(group.decoupled != 0 ? 1 - (group.rate * group.weight_decay) : 1),
        penalty(group.decoupled != 0 ? 0 : group.weight_decay),
        mean_rate(1 - group.beta1),
        beta2(group.beta2),
        variance_rate(1 - group.beta2),
        epsilon(group.epsilon),
        step_size(group.rate / (1 - __builtin_pow(group.beta1, step))),
        correction(1 / __builtin_sqrt(1 - __builtin_pow(group.beta2, step))) {}

  float sign, decay, penalty, mean_rate, beta2, variance_rate, epsilon, step_size, correction;
};

// The arithmetic, for one vector.
template <typename Format>
__attribute__((always_inline)) inline void Update(const Coefficients& c, void* parameter,
                                                  const void* gradient, float* mean,
                                                  float* variance, float* max_variance) {
  using Stored = typename Format::Stored;
  const Floats p = Format::Widen(Load<Stored>(parameter));
  Floats g = Format::Widen(Load<Stored>(gradient)) * c.sign;
  if (c.penalty != 0) g += p * c.penalty;
  Floats m = Load<Floats>(mean);
  m += (g - m) * c.mean_rate;
  Floats v = (Load<Floats>(variance) * c.beta2) + (g * c.variance_rate * g);
  Store(mean, m);
  Store(variance, v);
  if (max_variance != nullptr) {
    const auto most = Load<Floats>(max_variance);
    v = most > v ? most : v;
    Store(max_variance, v);
  }
  Store(parameter,
        Format::Narrow((p * c.decay) - (c.step_size * m / ((Sqrt(v) * c.correction) + c.epsilon))));
}

template <typename Format>
void UpdateRange(const AdamTensor tensor, const Coefficients c, int64_t at, int64_t end) {
  constexpr int64_t kBytes = sizeof(typename Format::Stored) / kLanes;
  char* const parameter = static_cast<char*>(tensor.parameter);
  const char* const gradient = static_cast<const char*>(tensor.gradient);
  float* const most = tensor.max_variance;
  for (; at + kLanes <= end; at += kLanes) {
    Update<Format>(c, parameter + (at * kBytes), gradient + (at * kBytes), tensor.mean + at,
                   tensor.variance + at, most != nullptr ? most + at : nullptr);
  }
  if (at == end) return;

  // The tail goes through the same arithmetic, in a copy that is a whole vector.
  float copy[5][kLanes] = {};
  void* const places[] = {parameter + (at * kBytes), tensor.mean + at, tensor.variance + at,
                          most != nullptr ? most + at : copy[4]};
  const auto bytes = [&](int array) { return (end - at) * (array == 0 ? kBytes : 4); };
  for (int array = 0; array < 4; ++array)
    __builtin_memcpy(copy[array], places[array], bytes(array));
  __builtin_memcpy(copy[4], gradient + (at * kBytes), bytes(0));
  Update<Format>(c, copy[0], copy[4], copy[1], copy[2], most != nullptr ? copy[3] : nullptr);
  for (int array = 0; array < 4; ++array)
    __builtin_memcpy(places[array], copy[array], bytes(array));
}

int64_t BlocksOf(const AdamTensor& tensor) { return (tensor.size + kBlock - 1) / kBlock; }

// The blocks are numbered through all tensors.
void UpdateBlocks(const AdamTensor* tensor, const AdamGroup* groups, int64_t first, int64_t last) {
  for (; last > 0 && first < last;
       first -= BlocksOf(*tensor), last -= BlocksOf(*tensor), ++tensor) {
    if (first >= BlocksOf(*tensor)) continue;
    const auto update = tensor->type == kAdamFp32   ? UpdateRange<Fp32>
                        : tensor->type == kAdamBf16 ? UpdateRange<Bf16>
                                                    : UpdateRange<Fp16>;
    update(*tensor, {groups[tensor->group], tensor->step}, first > 0 ? first * kBlock : 0,
           last < BlocksOf(*tensor) ? last * kBlock : tensor->size);
  }
}

}  // namespace
}  // namespace adam

void AdamStep(const AdamTensor* tensors, int64_t count, const AdamGroup* groups, int threads) {
  int64_t blocks = 0;
  for (int64_t i = 0; i < count; ++i) blocks += adam::BlocksOf(tensors[i]);
  const int64_t parts = threads > 1 && blocks >= 2 * adam::kBlocksPerThread ? threads : 1;
#pragma omp parallel for num_threads(parts)
  for (int64_t part = 0; part < parts; ++part) {
    adam::UpdateBlocks(tensors, groups, blocks * part / parts, blocks * (part + 1) / parts);
  }
}

int AdamLanes() { return adam::kLanes; }
