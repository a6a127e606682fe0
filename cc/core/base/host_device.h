// For the functions that the CPU's kernels and the CUDA kernels share.
#ifndef BHE_CORE_BASE_HOST_DEVICE_H_
#define BHE_CORE_BASE_HOST_DEVICE_H_

#ifdef __CUDACC__
#define BHE_HOST_DEVICE __host__ __device__
#else
#define BHE_HOST_DEVICE
#endif

#endif  // BHE_CORE_BASE_HOST_DEVICE_H_
