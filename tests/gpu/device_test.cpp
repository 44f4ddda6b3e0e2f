// The GPU as a Device: memory, the hold, tensor operations and the reference.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "bench/tensors.hpp"
#include "cpu/cpu_device.hpp"
#include "gpu_test.hpp"

namespace attnbench {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

using GpuDevice = GpuTest;
using GpuTimer = LoneGpuTest;

std::vector<RowId> all_rows(const TensorView& view) {
  std::vector<RowId> rows;
  for (int64_t row = 0; row < view.batch * view.heads * view.tokens; ++row) {
    rows.push_back({row / view.tokens / view.heads, row / view.tokens % view.heads, row % view.tokens});
  }
  return rows;
}

// A last bit that differs can flip one of the model's roundings, so it is compared in the mean.
void expect_same(const std::vector<double>& actual, const std::vector<double>& expected,
                 const Rounding& rounding) {
  if (!rounding.active()) {
    EXPECT_THAT(actual, Pointwise(DoubleNear(1e-11), expected));
    return;
  }
  ASSERT_EQ(actual.size(), expected.size());
  double distance = 0;
  for (size_t i = 0; i < actual.size(); ++i) distance += std::abs(actual[i] - expected[i]);
  EXPECT_LT(distance / static_cast<double>(actual.size()), 1e-6);
}

void expect_same_reference(Device& gpu, const Case& c, const Rounding& rounding = {}) {
  SCOPED_TRACE(describe(c));
  CpuDevice cpu;
  const CaseTensors on_gpu(gpu, c);
  const CaseTensors on_cpu(cpu, c);
  for (size_t index = 0; index < on_gpu.inputs().size(); ++index) {
    const Tensor& input = on_gpu.inputs()[index];
    input.buffer.poison();
    // The model is for inputs whose scales are powers of two, so that their real values need no rounding.
    const bool is_scale = is_quantised(c) && input.view.dtype == Dtype::kF32;
    gpu.fill_normal(input.view, index, is_scale ? (index % 2 == 0 ? 2.F : 0.25F) : 0.F, is_scale ? 0.F : 1.F);
    gpu.download(on_cpu.inputs()[index].buffer.data(), input.buffer.data(), input.buffer.bytes());
  }
  const std::vector<RowId> rows = all_rows(on_gpu.problem().q);
  const QueryReference by_query = gpu.reference_query_rows(on_gpu.problem(), rows, rounding);
  const QueryReference expected_by_query = cpu.reference_query_rows(on_cpu.problem(), rows, rounding);
  expect_same(by_query.o, expected_by_query.o, rounding);
  if (!has_backward(c)) return;
  expect_same(by_query.d_q, expected_by_query.d_q, rounding);

  std::vector<int64_t> keys(static_cast<size_t>(c.seq_kv));
  std::iota(keys.begin(), keys.end(), 0);
  const KeyReference by_key =
      gpu.reference_key_rows(on_gpu.problem(), c.batch - 1, c.kv_heads - 1, keys, rounding);
  const KeyReference expected_by_key =
      cpu.reference_key_rows(on_cpu.problem(), c.batch - 1, c.kv_heads - 1, keys, rounding);
  expect_same(by_key.d_k, expected_by_key.d_k, rounding);
  expect_same(by_key.d_v, expected_by_key.d_v, rounding);
  if (!c.sinks) return;
  expect_same(gpu.reference_sink_gradients(on_gpu.problem(), c.batch - 1, c.kv_heads - 1),
              cpu.reference_sink_gradients(on_cpu.problem(), c.batch - 1, c.kv_heads - 1), {});
}

TEST_F(GpuDevice, ReferenceAgreesWithTheCpus) {
  constexpr Pass kBoth = Pass::kFwdBwd;
  Case strided{
      {.batch = 2, .heads = 4, .kv_heads = 2, .seq = 9, .seq_kv = 600, .head_dim = 24, .pass = kBoth}};
  strided.v_stride_mult = 3;
  strided.scale = 0.3;
  expect_same_reference(gpu(), strided);
  expect_same_reference(gpu(), {{.batch = 2,
                                 .heads = 4,
                                 .kv_heads = 2,
                                 .seq = 150,
                                 .seq_kv = 140,
                                 .head_dim = 24,
                                 .causal = true,
                                 .pass = kBoth,
                                 .v_head_dim = 40,
                                 .softcap = 2,
                                 .sinks = true,
                                 .chunk = 50}});
  expect_same_reference(gpu(), {{.heads = 1,
                                 .kv_heads = 1,
                                 .seq = 300,
                                 .seq_kv = 40,
                                 .head_dim = 63,
                                 .dtype = Dtype::kBf16,
                                 .causal = true,
                                 .pass = kBoth}});
  expect_same_reference(gpu(), {{.heads = 3,
                                 .kv_heads = 1,
                                 .seq = 20,
                                 .seq_kv = 31,
                                 .head_dim = 300,
                                 .dtype = Dtype::kF32,
                                 .causal_align = CausalAlign::kTopLeft,
                                 .window = 5,
                                 .pass = kBoth,
                                 .layout = Layout::kBhsd}});
}

TEST_F(GpuDevice, TheModelOfFlashAttentionAgreesWithTheCpus) {
  for (const DtypeInfo& info : kDtypeTable) {
    const Pass pass = info.dtype == Dtype::kE4m3 ? Pass::kFwd : Pass::kFwdBwd;
    const Case c{{2, 4, 2, 40, 300, 24, info.dtype, true, CausalAlign::kBottomRight, 0, pass}};
    expect_same_reference(gpu(), c, Rounding(c));
  }
}

TEST_F(GpuDevice, ChannelsRowScansAndSumsAgreeWithTheCpus) {
  Case c{{.batch = 2,
          .heads = 6,
          .kv_heads = 6,
          .seq = 300,
          .seq_kv = 300,
          .head_dim = 40,
          .dtype = Dtype::kBf16}};
  c.v_stride_mult = 2;
  const Distribution two = {.mean = 2, .deviation = 0};
  const InputRecipe recipe = {
      .q = two, .k = two, .v = two, .shift = {0.25, ScoreShift::Keys::kByPosition}, .numbered_v = true};
  const auto figures_on = [&](Device& device) {
    const CaseTensors tensors(device, c);
    const Problem& problem = tensors.problem();
    const InputSource source(device, c, recipe);
    source.fill(problem, 0);
    std::vector<double> figures;
    for (const float value : device.gather_rows(problem.q, all_rows(problem.q))) figures.push_back(value);
    for (const float value : device.farthest_in_rows(problem.k, 0)) figures.push_back(value);
    for (const ProductSums& sums : device.sum_products(problem.k, problem.v, 3)) {
      figures.insert(figures.end(), {sums.sum, sums.sum_of_squares});
    }
    return figures;
  };
  CpuDevice cpu;
  EXPECT_THAT(figures_on(gpu()), Pointwise(testing::DoubleEq(), figures_on(cpu)));
}

TEST_F(GpuDevice, FillsScansAndDigestsAStridedTensor) {
  Case strided{{.batch = 2, .heads = 3, .kv_heads = 3, .seq_kv = 200}};
  strided.v_stride_mult = 3;
  const CaseTensors tensors(gpu(), strided);
  const Problem& problem = tensors.problem();
  for (const Tensor& input : tensors.inputs()) input.buffer.poison();
  gpu().fill_normal(problem.k, 5, 1, 2);
  gpu().fill_normal(problem.v, 5, 1, 2);
  const std::vector<float> values = gpu().gather_rows(problem.v, all_rows(problem.v));
  EXPECT_EQ(values, gpu().gather_rows(problem.k, all_rows(problem.k))) << "values must not depend on strides";
  const auto count = static_cast<double>(values.size());
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / count, 1, 0.05);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count, 1 + 2 * 2, 0.2);
  EXPECT_EQ(gpu().find_non_finite(problem.v), std::nullopt) << "the NaN in the gaps is no part of the tensor";

  const std::vector<uint64_t> before = tensors.digests(tensors.inputs());
  std::vector<float> row(64, 1);
  row[7] = INFINITY;
  gpu().scatter_rows(problem.v, std::vector<RowId>{{1, 2, 150}}, row);
  EXPECT_EQ(gpu().find_non_finite(problem.v), ((1 * 3 + 2) * 200 + 150) * 64U + 7);
  const std::vector<uint64_t> after = tensors.digests(tensors.inputs());
  EXPECT_EQ(after[1], before[1]);
  EXPECT_NE(after[2], before[2]);
}

TEST_F(GpuDevice, AFailedAllocationLeavesNoError) {
  const size_t too_many_bytes = 2 * gpu().memory().total_bytes;
  EXPECT_THROW(gpu().allocate(too_many_bytes), OutOfMemoryError);
  EXPECT_THROW(cuda::allocate_device(too_many_bytes), OutOfMemoryError);
  EXPECT_NO_THROW(gpu().synchronize());
  EXPECT_THAT([] { cuda::Gpu(4096); }, ThrowsMessage<InputError>(HasSubstr("cuda:4096")));
}

TEST_F(GpuTimer, TheStreamIsHeldUntilTheSampleIsQueued) {
  const auto launch = [&] { cuda::check(kernels::launch_empty(1, gpu().stream()), "launch"); };
  gpu().time({.work = launch});
  cudaError_t state = cudaSuccess;
  const auto query = [&] {
    state = cudaStreamQuery(gpu().stream());
    cudaGetLastError();  // "not ready" is no failed launch
  };
  EXPECT_FALSE(gpu().time({.work = launch, .after = query, .held = true}).hold_timed_out);
  EXPECT_EQ(state, cudaErrorNotReady);

  EXPECT_TRUE(gpu().time({.work = [&] { gpu().synchronize(); }, .held = true}).hold_timed_out);

  EXPECT_THROW(gpu().time({.work = [] { throw std::logic_error("midway"); }, .held = true}),
               std::logic_error);
  gpu().synchronize();
  EXPECT_FALSE(gpu().time({.work = launch, .held = true}).hold_timed_out);
}

}  // namespace
}  // namespace attnbench
