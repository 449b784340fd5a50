// Makes the compiler report the C++ types of a kernel's parameters, which none of its outputs has.
// Each type becomes a number, `size << 16 | kind << 8 | passing`, as in binary.py's `KernelParameter`. The numbers
// are template arguments of `__signature`, so its mangled name spells them out, and binary.py reads them back.
// This is compiled after the kernel, under its macros and dialect: hence the reserved names, and C++11.
struct __half;
struct __nv_bfloat16;

namespace __kernelbook {
template <long long _N> struct _Number { enum : long long { __value = _N }; };

template <class _T> struct _Kind : _Number<__is_enum(_T) ? 'i' : 'V'> {};
template <class _T> struct _Kind<_T*> : _Number<'u'> {};
#define __KIND(type, letter) template <> struct _Kind<type> : _Number<letter> {};
__KIND(float, 'f') __KIND(double, 'f') __KIND(__half, 'f') __KIND(__nv_bfloat16, 'B') __KIND(bool, 'b')
__KIND(char, 'i') __KIND(signed char, 'i') __KIND(unsigned char, 'u')
__KIND(short, 'i') __KIND(unsigned short, 'u') __KIND(int, 'i') __KIND(unsigned, 'u')
__KIND(long, 'i') __KIND(unsigned long, 'u') __KIND(long long, 'i') __KIND(unsigned long long, 'u')

// Thrust's, CuPy's and libcu++'s complex<float> and complex<double>, known by their member `imag`.
template <class _T> __device__ auto __kind_of_class(const _T* __z) -> decltype((void)__z->imag(), _Number<'c'>());
__device__ _Number<'V'> __kind_of_class(...);
template <template <class> class _C> struct _Kind<_C<float>> : decltype(__kind_of_class((_C<float>*)0)) {};
template <template <class> class _C> struct _Kind<_C<double>> : decltype(__kind_of_class((_C<double>*)0)) {};

// What a pointer points to may be void or incomplete, so only a number's size is asked for.
template <class _T, bool = _Kind<_T>::__value != 'V'> struct _Element : _Number<'V' << 8> {};
template <class _T> struct _Element<_T, true> : _Number<sizeof(_T) << 16 | _Kind<_T>::__value << 8> {};
template <class _T> struct _Target : _Element<_T> {};
template <class _T, decltype(sizeof 0) _N> struct _Target<_T[_N]> : _Target<_T> {};

// A value, a pointer that may write, or one that only reads.
template <class _T> struct _Code : _Number<(long long)sizeof(_T) << 16 | _Kind<_T>::__value << 8 | 'v'> {};
template <class _T> struct _Code<_T*> : _Number<_Target<_T>::__value | 'w'> {};
template <class _T> struct _Code<volatile _T*> : _Code<_T*> {};
template <class _T> struct _Code<const _T*> : _Number<_Target<_T>::__value | 'r'> {};
template <class _T> struct _Code<const volatile _T*> : _Code<const _T*> {};

template <long long... _Codes> struct _List {};
template <class _Kernel> struct _Describe;
template <class... _T> struct _Describe<void (*)(_T...)> { using _Codes = _List<_Code<_T>::__value...>; };
#if __cplusplus >= 201402L
template <class _Codes> __device__ char __signature;
#else  // which has no variable templates
template <class _Codes> __global__ void __signature() {}
#endif
}  // namespace __kernelbook
