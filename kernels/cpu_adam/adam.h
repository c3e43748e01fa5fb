// One step of Adam or AdamW, for any number of tensors.
#ifndef OPKILN_KERNELS_CPU_ADAM_ADAM_H_
#define OPKILN_KERNELS_CPU_ADAM_ADAM_H_

#include <cstdint>

extern "C" {

enum AdamType : uint8_t { kAdamFp32, kAdamBf16, kAdamFp16 };

// Each field takes 8 bytes, so a list of these is a list of integers.
struct AdamTensor {
  void* parameter;
  const void* gradient;  // Of the parameter's type.
  float* mean;
  float* variance;
  float* max_variance;  // Null without AMSGrad.
  int64_t size;
  int64_t type;
  int64_t step;  // 1 for the first.
  int64_t group;
};

struct AdamGroup {
  double rate;
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  double decoupled;  // 1 for AdamW, and 0 for Adam.
  double maximize;
};

void AdamStep(const AdamTensor* tensors, int64_t count, const AdamGroup* groups, int threads);

// How many floats this build works on at once.
int AdamLanes();
}

#endif  // OPKILN_KERNELS_CPU_ADAM_ADAM_H_
