// Runs a CUDA kernel on the CPU, with a thread for each of a block's, so that its
// indexing and reductions are tested where no GPU is. It says nothing of a real one.
#ifndef OPKILN_TESTS_TOOLS_GPU_ON_THREADS_CUDA_RUNTIME_H_
#define OPKILN_TESTS_TOOLS_GPU_ON_THREADS_CUDA_RUNTIME_H_

#include <barrier>
#include <bit>
#include <cmath>
#include <cstdint>
#include <thread>
#include <vector>

// NOLINTBEGIN: these are CUDA's names.
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf std::exp
#define __uint_as_float std::bit_cast<float>
#define __float_as_uint std::bit_cast<unsigned>
#define __half2float static_cast<float>
#define __float2half static_cast<_Float16>
using __half = _Float16;

struct dim3 {
  dim3(int64_t x = 1, int64_t y = 1) : x(x), y(y) {}
  unsigned x, y;
};
using cudaStream_t = void*;
enum cudaError_t { cudaSuccess };
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return ""; }

inline thread_local dim3 threadIdx, blockIdx, blockDim;
inline std::barrier<>* block_barrier;

inline void __syncthreads() { block_barrier->arrive_and_wait(); }

inline float __shfl_xor_sync(unsigned, float value, unsigned distance) {
  static float values[1024];
  const unsigned thread = (threadIdx.y * blockDim.x) + threadIdx.x;
  values[thread] = value;
  __syncthreads();
  value = values[thread ^ distance];
  __syncthreads();
  return value;
}

// In place of kernel<<<grid, block, memory, stream>>>.
inline auto OnThreads(auto kernel, dim3 grid, dim3 block, int, cudaStream_t) {
  return [=](auto... args) {
    std::barrier<> barrier(block.x * block.y);
    block_barrier = &barrier;
    std::vector<std::jthread> threads;
    for (unsigned thread = 0; thread < block.x * block.y; ++thread) {
      threads.emplace_back([=] {
        blockDim = block;
        threadIdx = {thread % block.x, thread / block.x};
        for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) {
          kernel(args...);
          __syncthreads();
        }
      });
    }
  };
}
// NOLINTEND

#endif  // OPKILN_TESTS_TOOLS_GPU_ON_THREADS_CUDA_RUNTIME_H_
