// Stands in for <limits.h> and <climits> under NVRTC. libcu++ defines INT_MAX and the rest.
#ifndef __KERNELBOOK_LIMITS_H
#define __KERNELBOOK_LIMITS_H
#include <cuda/std/climits>
#endif
