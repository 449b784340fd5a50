// SpMM in mixed precision: a float32 matrix times float64 columns, multiplied and summed in float64.
//
// `multiply_columns<double>` converts each value as it loads it, so only the type of the stored values differs.
#include "spmv/product/spmm.cu"

template <> struct Rows<double> {
  const int *starts, *columns;
  const float* values;
  long long count, longest;
};
