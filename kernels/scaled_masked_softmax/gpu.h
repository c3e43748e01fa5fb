// The few names in which CUDA and HIP differ.
#ifndef OPKILN_KERNELS_SCALED_MASKED_SOFTMAX_GPU_H_
#define OPKILN_KERNELS_SCALED_MASKED_SOFTMAX_GPU_H_

#ifdef __HIPCC__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define SHUFFLE_XOR(value, distance) __shfl_xor(value, distance)
#else
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define SHUFFLE_XOR(value, distance) __shfl_xor_sync(0xFFFFFFFF, value, distance)
#endif

#endif  // OPKILN_KERNELS_SCALED_MASKED_SOFTMAX_GPU_H_
