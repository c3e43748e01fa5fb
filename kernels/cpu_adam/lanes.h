// A vector of floats as wide as the target has, and its conversions.
//
// The compiler's own vector type gives the arithmetic for every target. Only the
// square root needs each one's name for it.
#ifndef OPKILN_KERNELS_CPU_ADAM_LANES_H_
#define OPKILN_KERNELS_CPU_ADAM_LANES_H_

#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace adam {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#elif defined(__aarch64__) || defined(__VSX__)
constexpr int kLanes = 4;
#else
constexpr int kLanes = 1;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

inline Floats Sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#elif defined(__VSX__)
  return __builtin_vsx_xvsqrtsp(x);
#else
  return Floats{__builtin_sqrtf(x[0])};
#endif
}

// From any address, or from another type's bits.
template <typename To>
To Load(const void* from) {
  To to;
  __builtin_memcpy(&to, from, sizeof(to));
  return to;
}
template <typename From>
void Store(void* to, From from) {
  __builtin_memcpy(to, &from, sizeof(from));
}
inline Words BitsOf(Floats x) { return Load<Words>(&x); }
inline Floats FromBits(Words x) { return Load<Floats>(&x); }

// Each format widens exactly, and narrows to the nearest, with ties to even.
struct Fp32 {
  using Stored = Floats;
  static Floats Widen(Floats x) { return x; }
  static Floats Narrow(Floats x) { return x; }
};

struct Bf16 {
  using Stored = Halves;
  static Floats Widen(Halves x) { return FromBits(__builtin_convertvector(x, Words) << 16); }
  static Halves Narrow(Floats x) {
    const Words bits = BitsOf(x);
    const Words rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    return __builtin_convertvector((bits & 0x7FFFFFFF) > 0x7F800000 ? Words{} + 0x7FC0 : rounded,
                                   Halves);
  }
};

struct Fp16 {
  using Stored = Halves;
  // The exponents' biases differ by 112, and the fractions by 13 bits.
  static constexpr uint32_t kRebias = 112U << 23;

  static Floats Widen(Halves x) {
    const Words bits = __builtin_convertvector(x, Words);
    const Words size = bits & 0x7FFF;
    // The last place of 0.5 is the unit of the subnormal halves.
    const Words subnormal = BitsOf(FromBits(size + 0x3F000000) - 0.5F);
    const Words normal = (size << 13) + kRebias;
    const Words wide = size >= 0x7C00 ? normal + kRebias : size < 0x400 ? subnormal : normal;
    return FromBits(wide | ((bits & 0x8000) << 16));
  }

  static Halves Narrow(Floats x) {
    const Words size = BitsOf(x) & 0x7FFFFFFF;
    const Words subnormal = BitsOf(FromBits(size) + 0.5F) - 0x3F000000;
    const Words normal = (size - kRebias + 0xFFF + ((size >> 13) & 1)) >> 13;
    const Words past_range = size > 0x7F800000 ? Words{} + 0x7E00 : Words{} + 0x7C00;
    const Words half = size >= 0x47800000 ? past_range : size < 0x38800000 ? subnormal : normal;
    return __builtin_convertvector(half | ((BitsOf(x) >> 16) & 0x8000), Halves);
  }
};

}  // namespace adam

#endif  // OPKILN_KERNELS_CPU_ADAM_LANES_H_
