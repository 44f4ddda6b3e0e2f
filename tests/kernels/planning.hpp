// Plans for cards that need not be present, and keeps count of the kernels that plans reach.
#pragma once

#include <gtest/gtest.h>

#include <regex>
#include <set>
#include <string>

#include "api/dispatch.hpp"
#include "plan/families.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels {

inline constexpr Card kTuring{.capability = 75, .sms = 40, .shared_bytes = 64 * 1024};
inline constexpr Card kConsumer{.capability = 86, .sms = 82, .shared_bytes = 99 * 1024};
inline constexpr Card kHopper{.capability = 90, .sms = 132, .shared_bytes = 227 * 1024};

inline attnbench_params shape(int64_t batch, int64_t seq, int64_t head_dim) {
  return {.struct_bytes = sizeof(attnbench_params),
          .batch = batch,
          .heads = 16,
          .kv_heads = 16,
          .seq = seq,
          .seq_kv = seq,
          .head_dim = head_dim};
}

inline Plan plan(const attnbench_params& params, Pass pass, const Card& card) {
  return make_plan(read_problem(&params), pass, card);
}

class HopperDispatch : public testing::Test {
 protected:
  void SetUp() override {
    if (compiled_kernels<sm90::ForwardConfig>().empty()) GTEST_SKIP() << "built without sm_90";
  }
};

// Such as "sm80 backward dq/d64 bf16".
inline std::string kernel_key(bool portable, Pass pass, const std::string& name, size_t dtype) {
  return std::string(portable ? "sm80 " : "sm90 ") + (pass == Pass::kFwd ? "forward " : "backward ") + name +
         " " + std::string(kDtypeTable.at(dtype).name);
}

template <typename Config>
void add_compiled(std::set<std::string>& keys, bool portable, Pass pass) {
  for (const CompiledKernel<Config>& kernel : compiled_kernels<Config>()) {
    for (size_t dtype = 0; dtype < kernel.entry.size(); ++dtype) {
      if (kernel.entry.at(dtype) == nullptr) continue;
      EXPECT_TRUE(keys.insert(kernel_key(portable, pass, full_name(kernel), dtype)).second)
          << full_name(kernel);
    }
  }
}

inline void erase_planned(std::set<std::string>& keys, const attnbench_params& params,
                          std::initializer_list<Pass> passes = {Pass::kFwd, Pass::kBwd}) {
  static const std::regex kName("[^/+]+/d[0-9v]+");
  for (const Pass pass : passes) {
    const std::string variant = plan(params, pass, kHopper).variant;
    const bool portable = variant.starts_with("sm80/");
    const std::string names = variant.substr(portable ? 5 : 0);
    for (std::sregex_iterator name(names.begin(), names.end(), kName); name != std::sregex_iterator();
         ++name) {
      keys.erase(kernel_key(portable, pass, name->str(), params.dtype));
    }
  }
}

}  // namespace attnbench::kernels
