#include <cstring>
#include <filesystem>

#include "base/input_error.hpp"
#include "base/install.hpp"
#include "bench/harness.hpp"
#include "cpu/cpu_device.hpp"
#include "plugins/plugin.hpp"

namespace attnbench::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

attnbench_plugin load_test_plugin(const std::string& name) {
  return load_plugin(install_root() / "libexec" / ("libattnbench_test_" + name + ".so"));
}

class PluginTest : public ::testing::Test {
 protected:
  void add(const std::string& name, const attnbench_plugin& plugin) {
    harness.add(name, make_plugin_implementation(plugin, name, device.handle()));
  }

  CpuDevice device;
  Harness harness{device};
  attnbench_plugin misbehaving = load_test_plugin("misbehaving");
};

TEST_F(PluginTest, ABadPluginCostsItsOwnRow) {
  const std::vector<std::array<const char*, 3>> expected = {
      {"correct", "ok", ""},
      {"declines", "unsupported", "as its name asks"},
      {"oom", "oom", "out of memory"},
      {"errors", "crashed", "as its name asks"},
      {"bad-launch", "crashed", "invalid configuration"},
      {"nothing", "wrong", "O: not written"},
      {"nan", "wrong", "head 1, token 0, column 0"},
      {"drops-key", "wrong", "sampled rows are off"},
      {"drifts", "wrong", "after timing"},
      {"stale", "wrong", "not written"},
      {"overruns", "wrong", "O: memory next to it"},
      {"clobbers-input", "wrong", "K was overwritten"}};
  for (const auto& [name, status, reason] : expected) {
    add(name, misbehaving);
    for (const Pass pass : {Pass::kFwd, Pass::kBwd, Pass::kFwdBwd}) {
      EXPECT_THAT(harness.run(small_case(8, pass), {"naive", name, "fused"}),
                  ElementsAre(IsOk(), HasOutcome(status, reason), IsOk()));
    }
  }
}

TEST_F(PluginTest, IgnoringTheScaleIsWrongInEveryDtype) {
  add("ignores-scale", misbehaving);
  for (const DtypeInfo& info : kDtypeTable) {
    if (info.dtype == Dtype::kE4m3) continue;  // which has no backward pass
    for (const double scale : {0.001, 0.33, 1.0, 100.0}) {
      Case c = small_case(64, Pass::kFwdBwd);
      c.dtype = info.dtype;
      c.scale = scale;
      EXPECT_THAT(harness.run(c, {"naive", "fused", "ignores-scale"}),
                  ElementsAre(IsOk(), IsOk(), HasOutcome("wrong", "O: relative error")))
          << info.name << ", scale " << scale;
    }
  }
}

TEST_F(PluginTest, OneUnsampledNanIsFound) {
  add("nan", misbehaving);
  Case c = small_case(1);
  c.batch = 20000;
  EXPECT_THAT(harness.run_one(c, "nan"), HasOutcome("wrong", "first at batch 10000, head 0"));
}

TEST_F(PluginTest, CheckFindsOneDroppedKeyInSixteenThousand) {
  add("drops-key", misbehaving);
  const Case c = {{.heads = 1, .kv_heads = 1, .seq = 64, .seq_kv = 16385, .dtype = Dtype::kBf16}};
  harness.session.mode = Mode::kCheck;
  EXPECT_THAT(harness.run_one(c, "drops-key"), HasOutcome("wrong", "edge-dominated"));
}

TEST_F(PluginTest, ADeterministicCaseMustRepeatItsBits) {
  add("unstable", misbehaving);
  Case c = small_case(64, Pass::kBwd);
  EXPECT_THAT(harness.run_one(c, "unstable"), IsOk());
  c.deterministic = true;
  EXPECT_THAT(harness.run_one(c, "unstable"), HasOutcome("wrong", "different bits"));
}

TEST_F(PluginTest, TheExampleRunsWhatItDeclaresAndNothingElse) {
  add("mine", load_test_plugin("example"));
  const auto changed = [&](const std::function<void(Case&)>& change) {
    Case c = small_case();
    change(c);
    return harness.run_one(c, "mine");
  };
  EXPECT_THAT(changed([](Case& c) { c.causal = true; }), IsOk());
  EXPECT_THAT(changed([](Case& c) { c.v_stride_mult = 3; }), IsOk());
  EXPECT_THAT(changed([](Case& c) { c.dtype = Dtype::kTf32; }), HasOutcome("unsupported", "tf32"));
  EXPECT_THAT(changed([](Case& c) { c.scale = 1; }), IsOk());
  EXPECT_THAT(changed([](Case& c) { c.window = 2; }), HasOutcome("unsupported", "windows"));
  EXPECT_THAT(changed([](Case& c) { c.seq_kv = 3; }), HasOutcome("unsupported", "unequal lengths"));
  EXPECT_THAT(changed([](Case& c) { c.kv_heads = 1; }), HasOutcome("unsupported", "grouped heads"));
  EXPECT_THAT(changed([](Case& c) { c.pass = Pass::kBwd; }), HasOutcome("unsupported", "no backward"));
}

TEST_F(PluginTest, AScaleIsRefusedUnlessItIsDeclared) {
  misbehaving.features = ATTNBENCH_FEATURE_CPU | kBaseFeatures;
  add("correct", misbehaving);
  Case c = small_case();
  c.scale = 1;
  EXPECT_THAT(harness.run_one(c, "correct"), HasOutcome("unsupported", "scale"));
}

TEST_F(PluginTest, WritingPastTheScratchIsWrongEvenBesideALargerScratch) {
  attnbench_plugin plugin = load_test_plugin("example");
  plugin.plan = [](attnbench_call* call) {
    call->scratch_bytes = call->problem->seq_kv * sizeof(float) / 2;
    return ATTNBENCH_OK;
  };
  add("greedy", plugin);
  EXPECT_THAT(harness.run(small_case(128), {"naive", "greedy"}),
              ElementsAre(IsOk(), HasOutcome("wrong", "scratch")));
}

TEST_F(PluginTest, ACaseThatIsWrittenInPlaceIsNotCollected) {
  attnbench_plugin plugin = misbehaving;
  add("correct", plugin);
  const int64_t peak_bytes = harness.run_one(small_case(), "correct").timed()->peak_bytes;
  plugin.collect = [](attnbench_call* /*call*/) { return ATTNBENCH_ERROR; };
  add("collects", plugin);
  EXPECT_THAT(harness.run_one(small_case(), "collects"), HasOutcome("crashed", "collect"));
  plugin.user = &misbehaving;
  plugin.plan = [](attnbench_call* call) {
    call->writes_in_place = 1;
    return static_cast<attnbench_plugin*>(call->user)->plan(call);
  };
  add("in-place", plugin);
  const Row row = harness.run_one(small_case(), "in-place");
  ASSERT_THAT(row, IsOk());
  EXPECT_EQ(row.timed()->peak_bytes, peak_bytes);
}

TEST_F(PluginTest, ReleaseFollowsAPlanThatFails) {
  int releases = 0;
  attnbench_plugin plugin = misbehaving;
  plugin.user = &releases;
  plugin.plan = [](attnbench_call* call) {
    std::memset(call->message, 'x', sizeof(call->message));
    return ATTNBENCH_ERROR;
  };
  plugin.release = [](attnbench_call* call) {
    ++*static_cast<int*>(call->user);
    return ATTNBENCH_OK;
  };
  add("fails", plugin);
  EXPECT_EQ(reason_of(harness.run_one(small_case(), "fails").outcome).size(),
            sizeof(attnbench_call::message));
  EXPECT_EQ(releases, 1);
}

TEST(PluginLibrary, SaysWhyAFileIsNoPlugin) {
  const auto refuses = [](const std::filesystem::path& path, const char* cause) {
    EXPECT_THAT([&] { load_plugin(path); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  refuses(install_root() / "missing.so", "no such file");
  refuses(install_root(), "not a regular file");
  refuses(configs_directory() / "smoke.json", "cannot be loaded");
  refuses(module_path("attnbench_worker"), "does not export the symbol attnbench_get_plugin");
}

TEST_F(PluginTest, OnlyANewerAbiIsRefused) {
  attnbench_plugin plugin = misbehaving;
  plugin.struct_bytes = offsetof(attnbench_plugin, backward);
  EXPECT_EQ(adopt_plugin(&plugin, "shorter").backward, nullptr);
  plugin.struct_bytes = sizeof(plugin) + 64;
  EXPECT_EQ(adopt_plugin(&plugin, "longer").backward, plugin.backward);
  plugin.abi_version = ATTNBENCH_PLUGIN_ABI_VERSION + 1;
  EXPECT_THAT([&] { adopt_plugin(&plugin, "new"); }, ThrowsMessage<InputError>(HasSubstr("is newer")));
  EXPECT_THROW(adopt_plugin(nullptr, "null"), InputError);
}

}  // namespace
}  // namespace attnbench::test
