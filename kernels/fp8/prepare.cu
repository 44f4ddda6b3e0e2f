#include "fp8/prepare.hpp"

#include "common/element.cuh"
#include "fp8/value_order.hpp"
#include "geometry/segments.hpp"
#include "plan/card.hpp"
#include "ptx/sync.cuh"
#include "ptx/warp.cuh"

namespace attnbench::kernels::fp8 {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = 128;  // of a CTA's square of keys and channels

struct TransposeParams {
  attnbench_tensor v;
  KeyBounds bounds;
  uint8_t* to;
  int keys;
  int padded_keys;
  int channels;
  Divisor channel_squares;
  Divisor heads;
  Divisor key_squares;
};

// Each of four words holds four channels of a key; afterwards, four keys of a channel.
__device__ __forceinline__ void transpose_bytes(uint32_t (&words)[4]) {
  const uint32_t low[2] = {ptx::permute_bytes(words[0], words[1], 0x5140),
                           ptx::permute_bytes(words[2], words[3], 0x5140)};
  const uint32_t high[2] = {ptx::permute_bytes(words[0], words[1], 0x7362),
                            ptx::permute_bytes(words[2], words[3], 0x7362)};
  words[0] = ptx::permute_bytes(low[0], low[1], 0x5410);
  words[1] = ptx::permute_bytes(low[0], low[1], 0x7632);
  words[2] = ptx::permute_bytes(high[0], high[1], 0x5410);
  words[3] = ptx::permute_bytes(high[0], high[1], 0x7632);
}

// A thread reads 16 channels of four keys, and writes 16 keys of four channels.
__global__ void __launch_bounds__(kThreads) transpose_kernel(const TransposeParams params) {
  __shared__ uint4 square[kSide][kSide / 16];  // chunk c of row r lies at c ^ (r / 16)
  ptx::launch_dependents();
  const int first_channel = params.channel_squares.remainder(blockIdx.x) * kSide;
  const int of_head = params.channel_squares.quotient(blockIdx.x);
  const int head = params.heads.remainder(of_head);
  const int first_key = params.key_squares.remainder(params.heads.quotient(of_head)) * kSide;
  const int batch = params.key_squares.quotient(params.heads.quotient(of_head));
  const Range keys = params.bounds.of_entry(batch, params.keys);
  const int row = threadIdx.x / 8;
  const int chunk = threadIdx.x % 8;

  Vector<uint32_t> read[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int key = first_key + key_at(4 * row + i);
    const int channel = first_channel + 16 * chunk;
    const auto* from = reinterpret_cast<const uint4*>(row_of<uint8_t>(params.v, batch, head, key) + channel);
    reinterpret_cast<uint4&>(read[i]) = keys.holds(key) && channel < params.channels ? __ldcs(from) : uint4{};
  }
#pragma unroll
  for (int four = 0; four < 4; ++four) {
    uint32_t words[4] = {read[0].element[four], read[1].element[four], read[2].element[four],
                         read[3].element[four]};
    transpose_bytes(words);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      reinterpret_cast<uint32_t*>(square[16 * chunk + 4 * four + i])[row ^ (4 * chunk)] = words[i];
  }
  __syncthreads();
  const int key = first_key + 16 * chunk;
#pragma unroll
  for (int own = row; own < kSide; own += kThreads / 8) {
    const int channel = first_channel + own;
    if (channel >= params.channels || key >= params.padded_keys) return;
    const int64_t to_row = (int64_t{batch} * params.heads.value() + head) * params.channels + channel;
    *reinterpret_cast<uint4*>(params.to + to_row * params.padded_keys + key) =
        square[own][chunk ^ (own / 16)];
  }
}

}  // namespace

void transpose_values(const Problem& problem, int padded_keys, void* to, cudaStream_t stream) {
  const auto channels = static_cast<int>(problem.value_dim());
  const TransposeParams params{.v = problem.v.tensor,
                               .bounds = {problem.kv_starts, problem.kv_lengths},
                               .to = static_cast<uint8_t*>(to),
                               .keys = static_cast<int>(problem.seq_kv),
                               .padded_keys = padded_keys,
                               .channels = channels,
                               .channel_squares = Divisor(ceil_div(channels, kSide)),
                               .heads = Divisor(static_cast<int>(problem.kv_heads)),
                               .key_squares = Divisor(ceil_div(padded_keys, kSide))};
  const int64_t squares =
      problem.batch * problem.kv_heads * params.key_squares.value() * params.channel_squares.value();
  launch({reinterpret_cast<const void*>(transpose_kernel), static_cast<int>(squares), kThreads}, &params,
         stream);
}

}  // namespace attnbench::kernels::fp8
