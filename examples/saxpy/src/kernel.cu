// The GPU code, for nvcc and hipcc alike: the two runtimes differ only in their prefix.
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#endif

#include "saxpy.h"

static const unsigned block_size = 256;

__global__ void saxpy_kernel(size_t n, double a, const double *x, double *y)
{
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}

int saxpy_on_device(size_t n, double a, const double *x, double *y)
{
    size_t bytes = n * sizeof(double);
    double *device = nullptr; // x, then y
    GPU(Error_t) error = GPU(Malloc)((void **)&device, 2 * bytes);
    if (error)
        return error;

    error = GPU(Memcpy)(device, x, bytes, GPU(MemcpyHostToDevice));
    if (!error)
        error = GPU(Memcpy)(device + n, y, bytes, GPU(MemcpyHostToDevice));
    if (!error) {
        saxpy_kernel<<<saxpy_block_count(n, block_size), block_size>>>(n, a, device, device + n);
        error = GPU(GetLastError)();
    }
    if (!error)
        error = GPU(Memcpy)(y, device + n, bytes, GPU(MemcpyDeviceToHost));
    (void)GPU(Free)(device);
    return error;
}

const char *saxpy_device_error(int error)
{
    return GPU(GetErrorString)((GPU(Error_t))error);
}
