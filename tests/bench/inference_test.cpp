// Paged caches, MLA and e4m3: what the tensors hold, and which faults the checks find.
#include <cmath>
#include <numeric>
#include <set>

#include "base/random.hpp"
#include "bench/check_cases.hpp"
#include "bench/on_fake_device.hpp"
#include "bench/tensors.hpp"
#include "cpu/e4m3.hpp"
#include "cpu/implementations.hpp"
#include "cpu/rows.hpp"
#include "spec/inputs.hpp"
#include "spec/pattern.hpp"

namespace attnbench::test {
namespace {

Case served_case(std::string_view requests, int64_t page_size, Dtype dtype = Dtype::kBf16) {
  Case c = {
      {.heads = 4, .kv_heads = 2, .head_dim = 32, .dtype = dtype, .causal = true, .page_size = page_size}};
  c.requests = intern(requests);
  return PatternResolver(0).resolve(c);
}

TEST(PagedCache, HoldsEachKeyOnceAndNanInEveryOtherSlot) {
  CpuDevice device;
  for (const int64_t page_size : {1, 3, 16, 100}) {
    Case c = served_case("q1s16_q4s33_q2", page_size);
    c.layout = page_size == 3 ? Layout::kBhsd : Layout::kBshd;
    c.quantised_kv = page_size == 16;
    const CaseTensors tensors(device, c);
    const Problem& problem = tensors.problem();
    InputSource(device, c, {}).fill(problem, 1);
    const StoredRows keys = stored_rows(problem, &Problem::k);
    std::set<std::pair<int64_t, int64_t>> used;
    for (int64_t sequence = 0; sequence < 3; ++sequence) {
      for (int64_t key = 0; key < keys.length(sequence); ++key) {
        const RowId slot = keys.place({sequence, 0, key});
        used.emplace(slot.batch, slot.token);
      }
    }
    EXPECT_EQ(used.size(), 16 + 33 + 2);
    for (const TensorView& cache : {problem.k, problem.v}) {
      for (int64_t number = 0; number < row_count(cache); ++number) {
        const RowId row = row_at(cache, number);
        for (const float value : device.gather_rows(cache, std::array{row}))
          ASSERT_EQ(std::isnan(value), !used.contains({row.batch, row.token})) << page_size << ": " << number;
      }
    }
  }
}

TEST(Mla, StoresAndCountsVOnce) {
  Case c = {{.heads = 16, .kv_heads = 1, .seq_kv = 100, .head_dim = 576, .v_head_dim = 512, .mla = true}};
  EXPECT_EQ(bytes_of(tensor_table(c)).inputs, 2 * 576 * (16 + 100));
  CpuDevice device;
  const CaseTensors tensors(device, c);
  EXPECT_EQ(tensors.problem().v.tensor.data, tensors.problem().k.tensor.data);
  EXPECT_EQ(tensors.problem().v.tensor.token_stride, 576);
  EXPECT_EQ(tensors.problem().v.head_dim, 512);
}

TEST(E4m3, RoundsToTheNearestEvenAndSaturates) {
  for (int step = -40000; step <= 40000; ++step) {
    for (const float value : {static_cast<float>(step) / 64, static_cast<float>(step) / 65536}) {
      const double expected = std::clamp(round_to_bits(value, 3, -6), -448.0, 448.0);
      ASSERT_EQ(static_cast<float>(cpu::E4m3(value)), expected) << value;
    }
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(cpu::E4m3(NAN))));
  EXPECT_TRUE(std::isnan(static_cast<float>(std::bit_cast<cpu::E4m3>(kPoison))));
}

// How a kernel uses Hopper's FP8 tensor cores.
struct Fp8Habits {
  bool backwards = true;        // it walks the keys from the last to the first
  int64_t flushed_keys = 1024;  // after which it adds the accumulator to an fp32 sum
};

// One instruction: each term is cut to 13 bits after the largest one's first.
float accumulate(float sum, std::span<const float> products) {
  float largest = std::abs(sum);
  for (const float product : products) largest = std::max(largest, std::abs(product));
  if (largest == 0) return 0;
  const float step = std::ldexp(1.0F, std::ilogb(largest) - 13);
  float steps = std::trunc(sum / step);
  for (const float product : products) steps += std::trunc(product / step);
  return steps * step;
}

// Attention on a dense problem in e4m3, with those tensor cores' roundings.
class Fp8Model {
 public:
  Fp8Model(const Problem& problem, const Fp8Habits& habits) : problem_(problem), habits_(habits) {}

  void run() const {
    for (int64_t number = 0; number < row_count(problem_.q); ++number) attend(row_at(problem_.q, number));
  }

 private:
  static constexpr int64_t kStep = 32;
  static constexpr float kTopWeight = 16;

  std::vector<float> read(TensorView Problem::*tensor, const RowId& row) const {
    std::vector<float> values((problem_.*tensor).head_dim);
    cpu::read_row(stored_rows(problem_, tensor), row, values.data());
    return values;
  }

  float score(const std::vector<float>& q, const RowId& key) const {
    std::vector<float> products = read(&Problem::k, key);
    std::ranges::transform(products, q, products.begin(), std::multiplies());
    float sum = 0;
    for (int64_t first = 0; first < problem_.head_dim; first += kStep)
      sum = accumulate(sum, std::span(products).subspan(first, std::min(kStep, problem_.head_dim - first)));
    return sum * static_cast<float>(problem_.softmax_scale());
  }

  void attend(const RowId& query) const {
    const std::vector<float> q = read(&Problem::q, query);
    const KeyRange keys = problem_.keys_in_reach(query.token);
    const int64_t width = problem_.value_dim();
    std::vector<float> flushed(width);
    std::vector<float> partial(width);
    float largest = -INFINITY;
    float sum = 0;
    for (int64_t done = 0; done < keys.size(); done += kStep) {
      std::vector<RowId> block;
      std::vector<float> scores;
      for (int64_t i = done; i < std::min(done + kStep, keys.size()); ++i) {
        block.push_back({query.batch, query.head / problem_.group(),
                         habits_.backwards ? keys.end - 1 - i : keys.begin + i});
        scores.push_back(score(q, block.back()));
      }
      const float before = std::exchange(largest, std::max(largest, std::ranges::max(scores)));
      const float decay = std::exp(before - largest);
      sum *= decay;
      std::vector<float> products(width * kStep);
      for (size_t i = 0; i < block.size(); ++i) {
        const float weight = kTopWeight * std::exp(scores[i] - largest);
        sum += weight;
        const auto rounded = static_cast<float>(cpu::E4m3(weight));
        const std::vector<float> v = read(&Problem::v, block[i]);
        for (int64_t c = 0; c < width; ++c) products[c * kStep + i] = rounded * v[c];
      }
      for (int64_t c = 0; c < width; ++c) {
        flushed[c] = flushed[c] * decay +
                     (done % habits_.flushed_keys == 0 ? std::exchange(partial[c], 0) * decay : 0);
        partial[c] = accumulate(partial[c] * decay, std::span(products).subspan(c * kStep, kStep));
      }
    }
    for (int64_t c = 0; c < width; ++c) flushed[c] = sum == 0 ? 0 : (flushed[c] + partial[c]) / sum;
    cpu::write_row(problem_.o, query, flushed.data());
  }

  const Problem& problem_;
  Fp8Habits habits_;
};

class InferenceTest : public OnFakeDevice {
 protected:
  InferenceTest() {
    settings.samples = 1;
    settings.warmup = 0;
  }

  Row run_kernel(const Case& c, const std::function<void(Problem)>& kernel, const std::string& edge = "") {
    add({.name = "kernel",
         .scalar_scales = scalar_scales,
         .features = kLibraryFeatures,
         .forward = [&](const Script::Call& call) {
           device.launch("kernel", 1, [&kernel, &problem = call.problem] { kernel(problem); });
         }});
    return harness.run(c, {"kernel"}, edge).at(0);
  }

  // A kernel that is right, but misreads its problem.
  Row run_misreading(const Case& c, const std::function<void(Problem&)>& misread) {
    return run_kernel(c, [&](Problem problem) {
      misread(problem);
      cpu::make_tiled()->bind(problem)->forward();
    });
  }

  Row run_model(const Case& c, const Fp8Habits& habits, const std::string& edge = "") {
    return run_kernel(
        c, [&](const Problem& problem) { Fp8Model(problem, habits).run(); }, edge);
  }

  bool scalar_scales = false;
};

TEST_F(InferenceTest, IgnoringThePageTableIsWrongInEveryDtype) {
  std::vector<int32_t> in_order;
  for (const DtypeInfo& info : kDtypeTable) {
    for (const int64_t first_page : {0, 1}) {
      const Case c = served_case("q1s32_q3s32", 8, info.dtype);
      EXPECT_THAT(run_misreading(c, [](Problem&) {}), IsOk()) << info.name;
      in_order.resize(8);
      std::iota(in_order.begin(), in_order.end(), first_page);
      EXPECT_THAT(run_misreading(c, [&](Problem& problem) { problem.page_table.entries = in_order.data(); }),
                  HasOutcome("wrong", "O: "))
          << info.name;
    }
  }
}

TEST_F(InferenceTest, ReadingPastTheLastKeyOrWritingToTheTableIsWrong) {
  Case c = {
      {.heads = 1, .kv_heads = 1, .seq_kv = 1001, .head_dim = 16, .dtype = Dtype::kBf16, .page_size = 2}};
  EXPECT_THAT(run_misreading(c, [](Problem& problem) { ++problem.seq_kv; }), HasOutcome("wrong", "O: not"));
  EXPECT_THAT(
      run_misreading(c, [](Problem& problem) { *const_cast<int32_t*>(problem.page_table.lengths) = 0; }),
      HasOutcome("wrong", "cache lengths was overwritten"));
}

TEST_F(InferenceTest, CheckFindsOneDroppedKeyInALongLatentCache) {
  Case c = {{.heads = 2,
             .kv_heads = 1,
             .seq_kv = 16385,
             .head_dim = 24,
             .dtype = Dtype::kBf16,
             .v_head_dim = 16,
             .page_size = 16,
             .mla = true}};
  harness.session.mode = Mode::kCheck;
  EXPECT_THAT(run_misreading(c, [](Problem&) {}), IsOk());
  EXPECT_THAT(run_misreading(c, [](Problem& problem) { --problem.seq_kv; }),
              HasOutcome("wrong", "edge-dominated"));
}

TEST_F(InferenceTest, IgnoringAScaleOrItsHeadOrItsSequenceIsWrong) {
  for (const Dtype dtype : {Dtype::kE4m3, Dtype::kF16}) {
    Case c = served_case("q1s40_q9s30", 4, dtype);
    c.quantised_kv = dtype == Dtype::kF16;
    for (attnbench_scale Problem::*scale : {&Problem::q_scale, &Problem::k_scale, &Problem::v_scale}) {
      if (scale == &Problem::q_scale && c.quantised_kv) continue;
      EXPECT_THAT(run_misreading(c, [&](Problem& problem) { problem.*scale = {}; }),
                  HasOutcome("wrong", "on normal"));
      EXPECT_THAT(run_misreading(c, [&](Problem& problem) { (problem.*scale).head_stride = 0; }),
                  HasOutcome("wrong", "on unevenly scaled"));
      EXPECT_THAT(run_misreading(c, [&](Problem& problem) { (problem.*scale).sequence_stride = 0; }),
                  HasOutcome("wrong", "on unevenly scaled"));
    }
  }
}

TEST_F(InferenceTest, AKernelWithScalarScalesIsCheckedOnThoseAndItsRowSaysSo) {
  scalar_scales = true;
  const Case c = served_case("q1s40_q9s30", 0, Dtype::kE4m3);
  const Row row = run_misreading(c, [](Problem& problem) {
    for (attnbench_scale* scale : {&problem.q_scale, &problem.k_scale, &problem.v_scale})
      *scale = {scale->data};
  });
  EXPECT_THAT(row, IsOk());
  EXPECT_THAT(row.note, ::testing::HasSubstr("one scale"));
  EXPECT_THAT(run_misreading(c, [](Problem& problem) { problem.k_scale = {}; }), HasOutcome("wrong", ""));
}

// Rounding one tensor to e4m3 moves O by 2.6%, and such errors add as squares.
TEST_F(InferenceTest, ARowGivesItsErrorAgainstTheUnquantisedInputs) {
  Case c = {{.heads = 2, .kv_heads = 2, .seq = 32, .seq_kv = 200, .head_dim = 64, .dtype = Dtype::kBf16}};
  EXPECT_EQ(timed(harness.run_one(c, "fused")).unquantised_error, std::nullopt);
  c.quantised_kv = true;
  c.page_size = 16;
  EXPECT_NEAR(timed(harness.run_one(c, "fused")).unquantised_error.value_or(0), 0.026 * std::sqrt(2), 0.004);
  c = {{.heads = 2, .kv_heads = 2, .seq = 32, .seq_kv = 200, .head_dim = 64, .dtype = Dtype::kE4m3}};
  const Row row = run_model(c, {});
  EXPECT_NEAR(timed(row).rel_error, 0.025, 0.005);
  EXPECT_NEAR(timed(row).unquantised_error.value_or(0), 0.026 * std::sqrt(4), 0.005);
}

TEST_F(InferenceTest, AnHonestFp8KernelPassesOnEveryKindOfInputs) {
  for (const Mode mode : {Mode::kMeasure, Mode::kCheck}) {
    harness.session.mode = mode;
    for (const std::string_view kind : kInputNames) {
      Case c = {{.heads = 2, .kv_heads = 1, .seq = 6, .seq_kv = 300, .dtype = Dtype::kE4m3, .causal = true}};
      c.inputs = kind == "normal" ? Label::kNone : intern(kind);
      EXPECT_THAT(run_model(c, {}), IsOk()) << kind;
    }
  }
}

// Few rows and few keys leave the roundings of P little to average over.
TEST_F(InferenceTest, AnHonestFp8KernelPassesOnRandomTinyShapes) {
  harness.session.mode = Mode::kCheck;
  Random random(1);
  for (int draw = 0; draw < 40; ++draw) {
    Case c = {{.heads = random.between(1, 2),
               .kv_heads = 1,
               .seq = random.between(1, 3),
               .seq_kv = random.between(1, random.one_in(2) ? 8 : 200),
               .head_dim = 16 * random.between(1, 4),
               .dtype = Dtype::kE4m3,
               .causal = random.one_in(2)}};
    settings.seed = draw;
    EXPECT_THAT(run_model(c, {}), IsOk()) << describe(c) << ", seed " << draw;
  }
}

TEST_F(InferenceTest, OnlyTheEdgeCasesFindTheFaultsOfLongRowsInFp8) {
  constexpr Fp8Habits kNeverFlushes = {.flushed_keys = 1 << 20};
  const auto run_edge = [&](const std::string& edge, const Fp8Habits& habits) {
    Case c = check_cases({.edge = edge}).at(0).problem;
    c.seq = 1;
    c.head_dim = 8;
    harness.session.mode = Mode::kProfile;  // the first launch alone
    return run_model(c, habits, edge);
  };
  EXPECT_THAT(run_model({{.heads = 1, .kv_heads = 1, .seq_kv = 16384, .head_dim = 8, .dtype = Dtype::kE4m3}},
                        kNeverFlushes),
              IsOk());
  EXPECT_THAT(run_edge("fp8-long-sum", {}), IsOk());
  EXPECT_THAT(run_edge("fp8-long-sum", kNeverFlushes), HasOutcome("wrong", "relative error"));
  EXPECT_THAT(run_edge("fp8-first-key", {}), IsOk());
  EXPECT_THAT(run_edge("fp8-first-key", {.backwards = false}), HasOutcome("wrong", "relative error"));
}

}  // namespace
}  // namespace attnbench::test
