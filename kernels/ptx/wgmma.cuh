// Hopper's asynchronous warpgroup matrix multiply: D[64 x N] (+)= A[64 x 16] * B[16 x N].
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace attnbench::kernels::ptx {

// The element type of an FP8 product, whose operands lie as 16-bit ones do. They cannot be transposed.
struct E4m3Pair;

// Orders earlier ordinary accesses to accumulator and operand registers before the next wgmma.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most the newest kPending committed groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of these registers across the neighbouring fence or wait. Loops over
// registers count, since nvcc does not always unroll a range-for, and the array then goes to local memory.
template <int kCount>
__device__ __forceinline__ void pin(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(uint32_t (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

// A wgmma's operand registers may not even be read until it ends. A copy made beforehand may.
template <int kCount>
__device__ __forceinline__ void copy_operand(uint32_t (&copy)[kCount], const uint32_t (&operand)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("mov.b32 %0, %1;" : "=r"(copy[i]) : "r"(operand[i]));
}

// An asm statement must spell out each of the N / 2 accumulators, so each width extends the one before.
// clang-format off
#define WGMMA_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_8(i) WGMMA_4(i), WGMMA_4((i) + 4)
#define WGMMA_TEXT_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WGMMA_TEXT_32 WGMMA_TEXT_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_TEXT_48 WGMMA_TEXT_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define WGMMA_TEXT_64 WGMMA_TEXT_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_TEXT_72 WGMMA_TEXT_64 ",%32,%33,%34,%35"
#define WGMMA_TEXT_80 WGMMA_TEXT_72 ",%36,%37,%38,%39"
#define WGMMA_TEXT_96 WGMMA_TEXT_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define WGMMA_TEXT_112 WGMMA_TEXT_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define WGMMA_TEXT_128 WGMMA_TEXT_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_TEXT_160 WGMMA_TEXT_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define WGMMA_TEXT_176 WGMMA_TEXT_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define WGMMA_TEXT_192 WGMMA_TEXT_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define WGMMA_TEXT_256 WGMMA_TEXT_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112" \
  ",%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_ARGS_16 WGMMA_8(0)
#define WGMMA_ARGS_32 WGMMA_ARGS_16, WGMMA_8(8)
#define WGMMA_ARGS_48 WGMMA_ARGS_32, WGMMA_8(16)
#define WGMMA_ARGS_64 WGMMA_ARGS_48, WGMMA_8(24)
#define WGMMA_ARGS_72 WGMMA_ARGS_64, WGMMA_4(32)
#define WGMMA_ARGS_80 WGMMA_ARGS_72, WGMMA_4(36)
#define WGMMA_ARGS_96 WGMMA_ARGS_80, WGMMA_8(40)
#define WGMMA_ARGS_112 WGMMA_ARGS_96, WGMMA_8(48)
#define WGMMA_ARGS_128 WGMMA_ARGS_112, WGMMA_8(56)
#define WGMMA_ARGS_160 WGMMA_ARGS_128, WGMMA_8(64), WGMMA_8(72)
#define WGMMA_ARGS_176 WGMMA_ARGS_160, WGMMA_8(80)
#define WGMMA_ARGS_192 WGMMA_ARGS_176, WGMMA_8(88)
#define WGMMA_ARGS_256 WGMMA_ARGS_192, WGMMA_8(96), WGMMA_8(104), WGMMA_8(112), WGMMA_8(120)

// x0 to x6 are the numbers of the operands that follow the accumulators.
#define WGMMA_HEAD(n, kind, x0)                                                                    \
  "{ .reg .pred p; setp.ne.b32 p, %" #x0 ", 0;\n"                                                  \
  "wgmma.mma_async.sync.aligned.m64n" #n kind " {" WGMMA_TEXT_##n "}, "
#define WGMMA_SHARED(n, kind, transposes, x0, x1, x2)                                              \
  asm volatile(WGMMA_HEAD(n, kind, x0) "%" #x1 ", %" #x2 ", p, 1, 1" transposes "; }"              \
               : WGMMA_ARGS_##n                                                                    \
               : "r"(int{accumulate}), "l"(a), "l"(b), "n"(int{kTransposeA}), "n"(int{kTransposeB}))
#define WGMMA_REGISTERS(n, kind, transposes, x0, x1, x2, x3, x4, x5)                               \
  asm volatile(WGMMA_HEAD(n, kind, x0)                                                             \
               "{%" #x1 ", %" #x2 ", %" #x3 ", %" #x4 "}, %" #x5 ", p, 1, 1" transposes "; }"      \
               : WGMMA_ARGS_##n                                                                    \
               : "r"(int{accumulate}), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b),         \
                 "n"(int{kTransposeB}))
#define WGMMA_BY_TYPE(form, n, transposes, ...)                                                    \
  if constexpr (std::is_same_v<T, E4m3Pair>) form(n, "k32.f32.e4m3.e4m3", "", __VA_ARGS__);        \
  else if constexpr (std::is_same_v<T, __half>) form(n, "k16.f32.f16.f16", transposes, __VA_ARGS__); \
  else form(n, "k16.f32.bf16.bf16", transposes, __VA_ARGS__)
#define WGMMA_DEFINE(n, x0, x1, x2, x3, x4, x5, x6)                                                \
  template <typename T, bool kTransposeA, bool kTransposeB>                                        \
  __device__ __forceinline__ void wgmma(float (&d)[(n) / 2], uint64_t a, uint64_t b, bool accumulate) { \
    WGMMA_BY_TYPE(WGMMA_SHARED, n, ", %" #x3 ", %" #x4, x0, x1, x2);                               \
  }                                                                                                \
  template <typename T, bool kTransposeB>                                                          \
  __device__ __forceinline__ void wgmma(float (&d)[(n) / 2], const uint32_t* a, uint64_t b, bool accumulate) { \
    WGMMA_BY_TYPE(WGMMA_REGISTERS, n, ", %" #x6, x0, x1, x2, x3, x4, x5);                          \
  }

WGMMA_DEFINE(16, 8, 9, 10, 11, 12, 13, 14)
WGMMA_DEFINE(32, 16, 17, 18, 19, 20, 21, 22)
WGMMA_DEFINE(48, 24, 25, 26, 27, 28, 29, 30)
WGMMA_DEFINE(64, 32, 33, 34, 35, 36, 37, 38)
WGMMA_DEFINE(72, 36, 37, 38, 39, 40, 41, 42)
WGMMA_DEFINE(80, 40, 41, 42, 43, 44, 45, 46)
WGMMA_DEFINE(96, 48, 49, 50, 51, 52, 53, 54)
WGMMA_DEFINE(112, 56, 57, 58, 59, 60, 61, 62)
WGMMA_DEFINE(128, 64, 65, 66, 67, 68, 69, 70)
WGMMA_DEFINE(160, 80, 81, 82, 83, 84, 85, 86)
WGMMA_DEFINE(176, 88, 89, 90, 91, 92, 93, 94)
WGMMA_DEFINE(192, 96, 97, 98, 99, 100, 101, 102)
WGMMA_DEFINE(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace attnbench::kernels::ptx
