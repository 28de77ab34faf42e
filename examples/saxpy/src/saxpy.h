#ifndef SAXPY_H
#define SAXPY_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In libsaxpy.so.1. */
void saxpy_on_host(size_t n, double a, const double *x, double *y);
size_t saxpy_block_count(size_t n, size_t block_size);

/* In the extension, for GPU builds. Both use the GPU runtime's error numbers, in which 0 is success. */
int saxpy_on_device(size_t n, double a, const double *x, double *y);
const char *saxpy_device_error(int error);

#ifdef __cplusplus
}
#endif

#endif
