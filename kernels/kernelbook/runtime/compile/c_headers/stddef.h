// Stands in for <stddef.h> and <cstddef> under NVRTC, which has the types built in.
#ifndef __KERNELBOOK_STDDEF_H
#define __KERNELBOOK_STDDEF_H
namespace std {
using ::size_t; using ::ptrdiff_t;
}  // namespace std
#endif
