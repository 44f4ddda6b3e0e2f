// The sweeps with which the GPU tests check the fused kernels. None of their rows may be `unsupported`, and
// tests/kernels/dispatch_test.cpp shows that on a Hopper card they reach every compiled kernel.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "problem/dtype.hpp"

namespace attnbench {

// The product of its lists, in both passes. Each is large enough for several tiles a CTA.
struct KernelSweep {
  std::vector<std::string_view> variants;  // empty text is the automatic choice
  std::vector<int> head_dims;
  std::vector<Dtype> dtypes = {Dtype::kF16, Dtype::kBf16};
  int batch = 2;
  int heads = 12;
  int kv_heads = 6;
  std::vector<int> seqs = {1100};
  std::vector<int> causal = {1};
  std::vector<int> deterministic = {0};
  std::string_view lengths = "none";
  std::string_view block_mask = "none";
  std::string_view mask = "none";
  std::string_view dropout = "0";
  int v_head_dim = 0;  // 0 is head_dim
  int softcap = 0;
  bool sinks = false;
  int chunk = 0;

  [[nodiscard]] bool needs_hopper() const {
    return !variants.front().empty() && !variants.front().starts_with("sm80");
  }
};

// The options of models: alone where they have kernels of their own, then together with everything.
inline std::vector<KernelSweep> option_sweeps() {
  const std::vector<int> sizes{64, 128, 256};
  const std::vector<int> both{0, 1};
  const std::vector<Dtype> all{Dtype::kF16, Dtype::kBf16, Dtype::kF32, Dtype::kTf32};
  return {
      {.variants = {"", "sm80"}, .head_dims = {192}, .causal = both, .v_head_dim = 128},
      {.variants = {""}, .head_dims = {192}, .v_head_dim = 128, .softcap = 50, .sinks = true},
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .seqs = {1200},
       .causal = {0},
       .deterministic = both,
       .softcap = 30},
      {.variants = {"", "sm80"},
       .head_dims = {40, 128, 256},
       .dtypes = all,
       .batch = 1,
       .heads = 4,
       .kv_heads = 1,
       .v_head_dim = 72,
       .softcap = 5,
       .sinks = true,
       .chunk = 700},
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .causal = {0},
       .v_head_dim = 56,
       .sinks = true,
       .chunk = 300},
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .batch = 1,
       .heads = 6,
       .seqs = {3000},
       .lengths = "0..1500",
       .block_mask = "0.6",
       .dropout = "0.2",
       .softcap = 30,
       .sinks = true,
       .chunk = 200},
  };
}

inline std::vector<KernelSweep> kernel_sweeps() {
  const std::vector<std::string_view> families{"", "sm80", "sm80-99k"};
  const std::vector<int> sizes{64, 128, 256};
  const std::vector<int> both{0, 1};
  const std::vector<Dtype> bf16{Dtype::kBf16};
  const std::vector<Dtype> wide{Dtype::kF32, Dtype::kTf32};
  const std::vector<Dtype> all{Dtype::kF16, Dtype::kBf16, Dtype::kF32, Dtype::kTf32};
  std::vector<KernelSweep> sweeps{
      {.variants = families, .head_dims = {32, 64, 72, 80, 96, 128, 160, 192, 256}, .deterministic = both},
      {.variants = families, .head_dims = {40, 104, 256}, .dtypes = bf16, .causal = {0}},
      {.variants = {"192x128", "256x64", "128x128", "128x128-shallow", "decode-slim", "dqdkdv"},
       .head_dims = {64},
       .causal = both},
      {.variants = {"192x64", "128x128", "decode-slim", "dqdkdv"}, .head_dims = {96, 128}, .causal = both},
      {.variants = {"192x112"}, .head_dims = {72, 80}},
      {.variants = {"128x128"}, .head_dims = {72, 80}, .causal = both},
      {.variants = {"192x64-options"}, .head_dims = {104, 128}, .softcap = 50},
      {.variants = {"192x96-options", "192x128-options"}, .head_dims = {64}, .softcap = 50},
      {.variants = {"192x96"}, .head_dims = {96}},
      {.variants = {"decode", "extend"}, .head_dims = sizes},
      {.variants = {"decode-options", "extend-options"}, .head_dims = sizes, .softcap = 5, .sinks = true},
      {.variants = {"short"}, .head_dims = {64, 128}, .batch = 300, .seqs = {17, 150}},
      // Waves of tiles, so that the backward kernels make the deltas, and zero and finish dQ's sums.
      {.variants = {"dq"}, .head_dims = {56, 96, 128, 184, 256}, .batch = 20, .kv_heads = 12, .seqs = {301}},
      {.variants = {"dqdkdv"}, .head_dims = {56, 96, 128}, .batch = 9, .causal = both},
      {.variants = {"dq", "dqdkdv"}, .head_dims = {184}, .batch = 9, .causal = both, .v_head_dim = 120},
      // The portable tile's height follows the number of tiles.
      {.variants = {""},
       .head_dims = {40, 104, 256},
       .dtypes = wide,
       .batch = 1,
       .heads = 16,
       .kv_heads = 8,
       .seqs = {500, 1100, 2200}},
      {.variants = {""}, .head_dims = sizes, .dtypes = wide, .deterministic = {1}},
      // One KV head, whose tiles are cut into parts, and whose keys are split.
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .dtypes = all,
       .batch = 1,
       .heads = 4,
       .kv_heads = 1,
       .deterministic = both},
      // Packed tiles of very unequal lengths are reordered, and sparse rows span more blocks than a warp
      // surveys.
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .dtypes = bf16,
       .batch = 1,
       .seqs = {6000},
       .causal = both,
       .lengths = "0..1500"},
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .batch = 1,
       .heads = 6,
       .seqs = {6000},
       .block_mask = "0.3"},
      {.variants = {"", "sm80"}, .head_dims = sizes, .mask = "0.5"},
      {.variants = {"", "sm80"}, .head_dims = sizes, .dtypes = all, .deterministic = both, .dropout = "0.1"},
      {.variants = {"", "sm80"},
       .head_dims = sizes,
       .batch = 1,
       .heads = 6,
       .seqs = {3000},
       .lengths = "0..1500",
       .block_mask = "0.6",
       .dropout = "0.7"},
  };
  for (const KernelSweep& sweep : option_sweeps()) sweeps.push_back(sweep);
  return sweeps;
}

// The same for the kernels that have only a forward pass, on one mixed batch of 14 requests.
struct ServingSweep {
  static constexpr std::string_view kRequests = "5q1s129_q1400_2q4s70_q333s1400_q1s9000_4q17s600";
  static constexpr int kSequences = 14;
  static constexpr int kQueries = 1815;
  static constexpr int kKeys = 14985;

  std::string_view variant;  // empty text is the automatic choice
  std::vector<int> head_dims;
  std::vector<Dtype> dtypes = {Dtype::kF16, Dtype::kBf16};
  int v_head_dim = 0;  // 0 is head_dim
  int heads = 10;
  int kv_heads = 2;
  std::vector<int> page_sizes = {16, 3, 0};
  bool quantised_kv = false;
  bool mla = false;
  double softcap = 0;
};

inline std::vector<ServingSweep> serving_sweeps() {
  const std::vector<int> sizes{64, 128, 256};
  const std::vector<Dtype> fp8{Dtype::kE4m3};
  const std::vector<int> contiguous{0};
  std::vector<ServingSweep> sweeps{
      {.head_dims = sizes},
      {.variant = "serving", .head_dims = {64}},
      {.head_dims = {192}, .v_head_dim = 128},
      {.head_dims = sizes, .quantised_kv = true},
      {.variant = "sm80",
       .head_dims = sizes,
       .dtypes = {Dtype::kF16, Dtype::kBf16, Dtype::kF32, Dtype::kTf32},
       .page_sizes = {3}},
      {.head_dims = {576}, .v_head_dim = 512, .heads = 5, .kv_heads = 1, .mla = true},
      {.head_dims = {576}, .v_head_dim = 512, .heads = 5, .kv_heads = 1, .quantised_kv = true, .mla = true},
      {.head_dims = {192}, .v_head_dim = 128, .quantised_kv = true},
      {.head_dims = sizes, .dtypes = fp8},
      {.head_dims = {192}, .dtypes = fp8, .v_head_dim = 128},
      {.head_dims = sizes, .dtypes = fp8, .softcap = 3},
      {.variant = "fp8-softcap", .head_dims = sizes, .dtypes = fp8, .page_sizes = contiguous, .softcap = 3},
  };
  for (const std::string_view variant : {"decode16-e4m3", "decode32-e4m3", "decode64-e4m3"}) {
    const std::vector<ServingSweep> caches{
        {.head_dims = sizes},
        {.head_dims = {192}, .v_head_dim = 128},
        {.head_dims = {576}, .v_head_dim = 512, .heads = 5, .kv_heads = 1, .mla = true}};
    for (ServingSweep sweep : caches) {
      sweep.variant = variant;
      sweep.quantised_kv = true;
      sweeps.push_back(sweep);
      sweep.quantised_kv = false;
      sweep.dtypes = fp8;
      sweep.page_sizes = {16};
      sweeps.push_back(sweep);
    }
  }
  const auto on_fp8_cores = [&](std::string_view variant, const std::vector<int>& head_dims,
                                int v_head_dim = 0) {
    sweeps.push_back({.variant = variant,
                      .head_dims = head_dims,
                      .dtypes = fp8,
                      .v_head_dim = v_head_dim,
                      .page_sizes = contiguous});
  };
  on_fp8_cores("fp8", sizes);
  on_fp8_cores("fp8-long", {128, 256});
  on_fp8_cores("fp8-wide", {64, 128});
  on_fp8_cores("fp8-narrow", {128});
  on_fp8_cores("fp8-short", {64, 128});
  for (const std::string_view variant : {"fp8", "fp8-narrow", "fp8-short"}) on_fp8_cores(variant, {192}, 128);
  return sweeps;
}

}  // namespace attnbench
