// How a serving batch is spread over the card: which requests are split, and how many CTAs start on each
// queue. It depends on the lengths alone, so that results have the same bits on every call.
#pragma once

#include "serving/waves.hpp"

namespace attnbench::kernels::serving {

// In an uneven batch, a split of a full tile has at least this share of a CTA's work, and one of fewer rows
// has less in proportion. Rounding up can double the splits, so their rows fill the card's tiles kSlotWaves
// times at most.
inline constexpr float kLeastFullShare = 0.5F;
inline constexpr float kLeastShare = 0.125F;
inline constexpr int kSlotWaves = 4;

// CTAs draw tiles in the order of the queues, and a request is split by how much work is left behind it.
class Balance {
 public:
  ATTNBENCH_HOST_DEVICE_INLINE Balance(const Costs& costs, const Loads& all)
      : costs_(costs), a_cta_(inverse(costs.ctas)) {
    const auto blocks = static_cast<float>(all.arithmetic.blocks);
    const float arithmetic = blocks + costs.tile * static_cast<float>(all.arithmetic.tiles);
    const float memory = costs.memory_block * static_cast<float>(all.memory.blocks);
    arithmetic_block_ = arithmetic * inverse(larger(blocks, 1.F));
    const float both = larger(larger(memory, arithmetic + costs.saturating * memory), 1.F);
    // Arithmetic should end first, so that short streaming tiles fill the gaps that it leaves.
    constexpr float kHeadStart = 1.1F;
    waves_.ctas =
        static_cast<int>(smaller(kHeadStart * arithmetic * inverse(both) * costs.ctas + 0.99F, costs.ctas));
    after_arithmetic_ = both - arithmetic;
    if (arithmetic == 0 || memory == 0)
      even_ = even_splits(costs, all.arithmetic + all.memory, memory == 0 ? kByArithmetic : kByMemory);
    cta_time_ = both * a_cta_;
    if (__builtin_expect(even_ == 0 && runs_in_waves(all.arithmetic, cta_time_), 0))
      waves_ = plan_waves(costs, all.arithmetic, memory, cta_time_, waves_);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int arithmetic_ctas() const { return waves_.ctas; }

  // `left` is the request's own blocks, and those that follow in its queue. `fill` is the share of its tiles'
  // rows that exist.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int splits(Bound bound, float longest, float left,
                                                        float fill) const {
    if (even_ != 0) return even_;
    const bool streams = bound == kByMemory;
    constexpr float kSlack = 0.05F;
    if (!streams && waves_.blocks != 0)
      return larger(static_cast<int>(longest * inverse(waves_.blocks) + 1 - kSlack), 1);
    const float work = streams ? left : left * arithmetic_block_ + after_arithmetic_;
    const float share = larger(kLeastFullShare * fill, kLeastShare) * cta_time_;
    const float shortest =
        larger(costs_.least(bound), streams ? share * inverse(costs_.memory_block) : share);
    return larger(static_cast<int>(longest * inverse(larger(work * a_cta_, shortest)) + 1 - kSlack), 1);
  }

  // For a request that is not split. A draw takes at most half of a CTA's share of what is left.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int tickets_a_tile(float longest, float left) const {
    constexpr float kLongestDraw = 8;
    const float draw = smaller(left * a_cta_ / 2, kLongestDraw);
    return kDrawTickets * longest <= draw ? 1 : kDrawTickets * longest <= 2 * draw ? 2 : kDrawTickets;
  }

 private:
  Costs costs_;
  float a_cta_;  // its share of the card
  Waves waves_{};
  float arithmetic_block_ = 0;  // its time, with its share of a tile's
  float after_arithmetic_ = 0;  // the CTAs' time that streaming takes, or leaves idle
  int even_ = 0;
  float cta_time_ = 0;
};

}  // namespace attnbench::kernels::serving
