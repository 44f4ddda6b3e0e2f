// Kernels that are wrong in ways that a few sampled rows of normal data do not show, and honest ones beside
// them.
#include "base/install.hpp"
#include "base/random.hpp"
#include "bench/harness.hpp"
#include "cpu/cpu_device.hpp"
#include "plugins/plugin.hpp"
#include "spec/inputs.hpp"

namespace attnbench::test {
namespace {

class Checking : public ::testing::Test {
 protected:
  Checking() {
    harness.session.settings.samples = 3;
    harness.session.settings.warmup = 0;
  }

  // The misbehaving plug-in, which does what its name says.
  Row run_as(const std::string& name, const Case& c) {
    harness.add(name, make_plugin_implementation(plugin, name, device.handle()));
    return harness.run_one(c, name);
  }

  CpuDevice device;
  Harness harness{device};
  attnbench_plugin plugin = load_plugin(install_root() / "libexec/libattnbench_test_misbehaving.so");
};

Case sized(int64_t batch, int64_t heads, int64_t seq, int64_t head_dim, Dtype dtype, Pass pass = Pass::kFwd) {
  Case c{{batch, heads, heads, seq, seq, head_dim, dtype}};
  c.pass = pass;
  c.flush_mib = 0;
  return c;
}

TEST_F(Checking, ATimeThatDoesNotHoldOnNewValuesIsWrong) {
  Case c = sized(1, 2, 1024, 32, Dtype::kF32);
  EXPECT_THAT(run_as("correct", c), IsOk());
  EXPECT_THAT(run_as("remembers", c), HasOutcome("wrong", "does not hold on new values"));
  c.flush_mib = kFlushAuto;
  c.inputs = intern("offset");
  EXPECT_THAT(run_as("remembers", c), HasOutcome("wrong", "does not hold on new values"));
}

TEST_F(Checking, OneZeroedHeadIsFoundWhereverItIs) {
  Case c = sized(12, 12, 16, 16, Dtype::kBf16, Pass::kFwdBwd);
  c.causal = true;
  c.kv_heads = 6;
  for (const Mode mode : {Mode::kMeasure, Mode::kCheck}) {
    harness.session.mode = mode;
    EXPECT_THAT(run_as("correct", c), IsOk());
    for (const int head : {1, 17, 38, 70}) {
      const std::string at = "-" + std::to_string(head);
      EXPECT_THAT(run_as("zeroes-o" + at, c), HasOutcome("wrong", "O: "));
      EXPECT_THAT(run_as("zeroes-dq" + at, c), HasOutcome("wrong", "dQ: "));
      EXPECT_THAT(run_as("zeroes-dk" + at, c), HasOutcome("wrong", "dK"));
      EXPECT_THAT(run_as("zeroes-dv" + at, c), HasOutcome("wrong", "dV"));
    }
  }
}

TEST_F(Checking, SubtractingNoMaximumIsWrong) {
  for (const Mode mode : {Mode::kMeasure, Mode::kCheck}) {
    harness.session.mode = mode;
    for (const Scope scope : {Scope::kAttention, Scope::kLayer}) {
      Case c = sized(1, 2, 24, 16, Dtype::kBf16);
      c.scope = scope;
      EXPECT_THAT(run_as("no-maximum", c), HasOutcome("wrong", "200 higher"));
      EXPECT_THAT(run_as("maximum-from-zero", c), HasOutcome("wrong", "200 lower"));
    }
  }
}

TEST_F(Checking, AnotherGeneratorIsHeldToTheRate) {
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBf16}) {
    for (const int64_t keys : {24, 3000}) {
      Case c = sized(1, 2, 24, 32, dtype, keys == 24 ? Pass::kFwdBwd : Pass::kFwd);
      c.seq_kv = keys;
      c.causal = true;
      c.dropout = 0.1;
      EXPECT_THAT(run_as("own-dropout", c), IsOk());
      c.pass = Pass::kFwd;
      EXPECT_THAT(run_as("drops-all", c), HasOutcome("wrong", "mean"));
      EXPECT_THAT(run_as("drops-nothing", c), HasOutcome("wrong", "variance"));
      EXPECT_THAT(run_as("drops-double", c), HasOutcome("wrong", "variance"));
    }
  }
}

TEST_F(Checking, AnotherGeneratorPassesAtAnyRateOnAnyShape) {
  harness.session.mode = Mode::kCheck;
  Random random(1);
  for (int draw = 0; draw < 60; ++draw) {
    Case c = sized(1, random.between(1, 3), random.between(1, 40), 8,
                   random.one_in(2) ? Dtype::kF16 : Dtype::kBf16);
    c.seq_kv = random.between(1, 600);
    c.causal = random.one_in(2);
    c.dropout = random.pick(std::array{0.001, 0.01, 0.1, 0.5, 0.9, 0.99});
    harness.session.settings.seed = draw;
    EXPECT_THAT(run_as("own-dropout", c), IsOk()) << describe(c);
  }
}

TEST_F(Checking, AToleranceAdmitsAnApproximateKernelAndBindsIt) {
  const Case c = sized(1, 2, 64, 32, Dtype::kBf16);
  auto& tolerances = harness.session.settings.tolerances;
  for (const Mode mode : {Mode::kMeasure, Mode::kCheck}) {
    harness.session.mode = mode;
    tolerances.clear();
    EXPECT_THAT(run_as("rounds-to-e4m3", c), HasOutcome("wrong", "limit 0.015"));
    tolerances = {{"rounds-to-e4m3", 0.06}, {"no-maximum", 0.06}};
    EXPECT_NEAR(timed(run_as("rounds-to-e4m3", c)).rel_error, 0.04, 0.01);
    EXPECT_THAT(run_as("no-maximum", c), IsOk());
    tolerances = {{"rounds-to-e4m3", 0.02}};
    EXPECT_THAT(run_as("rounds-to-e4m3", c), HasOutcome("wrong", "limit 0.02"));
  }
}

// `flash` rounds P and dS to the dtype and rescales tile by tile, as the GPU's kernels and their peers do.
TEST_F(Checking, HonestKernelsPassOnEveryKindOfInputs) {
  harness.session.settings.samples = 1;
  for (const std::string_view kind : kInputNames) {
    for (const DtypeInfo& info : kDtypeTable) {
      if (info.dtype == Dtype::kE4m3) continue;  // which has no backward pass
      Case c = sized(1, 6, 44, 32, info.dtype, Pass::kFwdBwd);
      c.kv_heads = 3;
      c.seq_kv = 130;
      c.causal = info.bytes == 2;
      c.inputs = kind == "normal" ? Label::kNone : intern(kind);
      SCOPED_TRACE(describe(c));
      EXPECT_THAT(run_as("flash", c), IsOk());
      const std::vector<Row> rows = harness.run(c, {"fused", "naive"});
      EXPECT_THAT(rows[0], IsOk());
      if (kind == "normal" || info.bytes == 4) {
        EXPECT_THAT(rows[1], IsOk());
      } else if (kind == "offset") {
        EXPECT_THAT(rows[1], HasOutcome("unsupported", "stores the scores in"));
      } else {
        EXPECT_FALSE(is_failure(rows[1].outcome));
      }
    }
  }
}

TEST_F(Checking, TheModelsLimitStillFindsAWrongKernel) {
  for (const std::string_view kind : std::span(kInputNames).subspan(1)) {
    Case c = sized(1, 4, 8, 16, Dtype::kBf16, Pass::kFwdBwd);
    c.inputs = intern(kind);
    for (const char* name : {"zeroes-o-1", "zeroes-dq-1", "zeroes-dk-1", "zeroes-dv-1"}) {
      EXPECT_THAT(run_as(name, c), HasOutcome("wrong", "")) << kind << ", " << name;
    }
  }
}

}  // namespace
}  // namespace attnbench::test
