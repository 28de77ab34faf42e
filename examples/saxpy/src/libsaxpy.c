/* libsaxpy.so.1: the library that the extension needs and the raw wheel lacks. */
#include "saxpy.h"

void saxpy_on_host(size_t n, double a, const double *x, double *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] += a * x[i];
}

size_t saxpy_block_count(size_t n, size_t block_size)
{
    return (n + block_size - 1) / block_size;
}
