#include <algorithm>
#include <cstddef>

// Multiplies each of `count` values by `factor`, in place.
extern "C" void Scale(float* values, std::size_t count, float factor) {
  std::transform(values, values + count, values, [factor](float value) { return value * factor; });
}
