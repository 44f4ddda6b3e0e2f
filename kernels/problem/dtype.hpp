// The dtypes, and every fact about each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "attnbench/plugin.h"

namespace attnbench {

enum class Dtype : int32_t {
  kF16 = ATTNBENCH_F16,
  kBf16 = ATTNBENCH_BF16,
  kF32 = ATTNBENCH_F32,
  kTf32 = ATTNBENCH_TF32,
  kE4m3 = ATTNBENCH_E4M3,
};

// A dtype in other libraries. The codes are plain numbers so that this header needs none of theirs; the code
// that passes one on holds it against the library's enumerator in a static_assert.
struct LibraryCodes {
  int cuda;            // cudaDataType, as cuBLAS takes it
  int cublas_compute;  // cublasComputeType_t
  int tma;             // CUtensorMapDataType
  int cudnn;           // cudnnDataType_t
  std::string_view torch;
};

struct DtypeInfo {
  Dtype dtype;
  std::string_view name;
  std::array<std::string_view, 4> aliases;  // padded with empty ones
  int64_t bytes;
  Dtype output;        // of O and the gradients
  int mantissa_bits;   // that an operand of a product keeps
  int least_exponent;  // of a normal number
  double error_limit;  // on the relative L2 error of O
  int least_sm;        // the first compute capability that multiplies it
  uint64_t feature;
  LibraryCodes codes;
};

// In the order of the enumerators.
inline constexpr std::array<DtypeInfo, 5> kDtypeTable = {{
    {.dtype = Dtype::kF16,
     .name = "f16",
     .aliases = {"fp16", "float16", "half"},
     .bytes = 2,
     .output = Dtype::kF16,
     .mantissa_bits = 10,
     .least_exponent = -14,
     .error_limit = 2e-3,
     .least_sm = 70,
     .feature = ATTNBENCH_FEATURE_F16,
     .codes = {.cuda = 2, .cublas_compute = 68, .tma = 6, .cudnn = 2, .torch = "float16"}},
    {.dtype = Dtype::kBf16,
     .name = "bf16",
     .aliases = {"bfloat16"},
     .bytes = 2,
     .output = Dtype::kBf16,
     .mantissa_bits = 7,
     .least_exponent = -126,
     .error_limit = 1.5e-2,
     .least_sm = 80,
     .feature = ATTNBENCH_FEATURE_BF16,
     .codes = {.cuda = 14, .cublas_compute = 68, .tma = 9, .cudnn = 9, .torch = "bfloat16"}},
    {.dtype = Dtype::kF32,
     .name = "f32",
     .aliases = {"fp32", "float32", "float", "single"},
     .bytes = 4,
     .output = Dtype::kF32,
     .mantissa_bits = 23,
     .least_exponent = -126,
     .error_limit = 1e-5,
     .least_sm = 0,
     .feature = ATTNBENCH_FEATURE_F32,
     .codes = {.cuda = 0, .cublas_compute = 68, .tma = 7, .cudnn = 0, .torch = "float32"}},
    {.dtype = Dtype::kTf32,
     .name = "tf32",
     .aliases = {"tfloat32", "tensorfloat32"},
     .bytes = 4,
     .output = Dtype::kTf32,
     .mantissa_bits = 10,
     .least_exponent = -126,
     .error_limit = 2e-3,
     .least_sm = 80,
     .feature = ATTNBENCH_FEATURE_TF32,
     .codes = {.cuda = 0, .cublas_compute = 77, .tma = 7, .cudnn = 0, .torch = "float32"}},
    {.dtype = Dtype::kE4m3,
     .name = "e4m3",
     .aliases = {"fp8", "float8", "fp8-e4m3", "float8-e4m3fn"},
     .bytes = 1,
     .output = Dtype::kBf16,
     .mantissa_bits = 3,
     .least_exponent = -6,
     .error_limit = 0x1p-4,  // the most that rounding to e4m3 moves a weight
     .least_sm = 89,
     .feature = ATTNBENCH_FEATURE_E4M3,
     .codes = {.cuda = 28, .cublas_compute = 68, .tma = 0, .cudnn = 12, .torch = "float8_e4m3fn"}},
}};

// Conversions to e4m3 saturate here.
inline constexpr float kLargestE4m3 = 448;

constexpr size_t index_of(Dtype dtype) {
  return static_cast<size_t>(dtype);
}

constexpr const DtypeInfo& info_of(Dtype dtype) {
  return kDtypeTable.at(index_of(dtype));
}

static_assert([] {
  for (const DtypeInfo& info : kDtypeTable) {
    if (&info_of(info.dtype) != &info) return false;
  }
  return true;
}());

constexpr int64_t element_bytes(Dtype dtype) {
  return info_of(dtype).bytes;
}

}  // namespace attnbench
