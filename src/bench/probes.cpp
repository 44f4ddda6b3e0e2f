#include "bench/probes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/random.hpp"
#include "bench/compare.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

// Past the range of fp32's exp on both sides.
constexpr double kScoreShift = 200;
constexpr double kOnesSlack = 0.05;
constexpr double kLargestF16 = 65504;
// Far from the seeds of the input sets, which count up from 0.
constexpr uint64_t kProbeStream = uint64_t{1} << 32U;

// FlashAttention-2 rounds its rate to 8 bits.
constexpr double kRateSlack = 1.0 / 256;
constexpr double kStandardErrors = 6;
// Few enough weights in one element of O that dropout moves it far more than bf16's rounding does.
constexpr int64_t kWeightsPerElement = 32;
constexpr int64_t kDropoutRows = 256;

// Runs each member's attention on the source's values, and lets `judge` say what is wrong with a finite O.
void probe(const Session& session, const CaseTensors& tensors, const Group& group, const InputSource& source,
           const std::function<std::string(const Measurement&)>& judge) {
  Device& device = session.device;
  const Problem& problem = tensors.problem();
  bool filled = false;
  for (Measurement* measurement : still_running(group)) {
    session.announce("");
    if (!filled) source.fill(problem, derive_seed(session.settings.seed, kProbeStream));
    tensors.outputs().front().buffer.poison();
    device.synchronize();
    measurement->attempt([&] {
      measurement->run_attention_alone();
      device.synchronize();
      std::string failure = describe_non_finite(device, problem.o);
      if (failure.empty()) failure = judge(*measurement);
      if (!failure.empty()) throw WrongResult(fmt::format("O: {} ({})", failure, source.recipe().name));
    });
    filled = measurement->running();  // one that failed may have damaged the inputs
  }
}

// How far the mean of `draws` weights after dropout may lie from 1. The last term is for so few draws that
// their mean is far from normal.
double mean_slack(double rate, double draws) {
  return kRateSlack / (1 - rate) + kStandardErrors * std::sqrt((rate + kRateSlack) / (1 - rate) / draws) +
         kStandardErrors / (1 - rate) / draws;
}

// Under dropout only the mean of the rows is 1.
std::string judge_ones(Device& device, const Case& c, const TensorView& o, double slack) {
  std::map<int64_t, bool> blind;
  const auto sees_no_key = [&](int64_t token) {
    const auto [entry, is_new] = blind.try_emplace(token);
    if (is_new) entry->second = keys_seen_by(c, token).count == 0;
    return entry->second;
  };
  const std::vector<float> values = device.farthest_in_rows(o, 1);
  double sum = 0;
  double rows = 0;
  for (int64_t row = 0; row < std::ssize(values); ++row) {
    if (values[row] == 0 && sees_no_key(row % o.tokens)) continue;
    if (!has_dropout(c) && std::abs(values[row] - 1) > slack) {
      return fmt::format("{:.4g}, expected 1, at {}", values[row], describe_row(row_at(o, row)));
    }
    sum += values[row];
    ++rows;
  }
  if (rows == 0 || std::abs(sum / rows - 1) <= slack + mean_slack(c.dropout, rows)) return {};
  return fmt::format("its mean is {:.4g}, expected 1", sum / rows);
}

struct VarianceBounds {
  double low = std::numeric_limits<double>::infinity();
  double high = 0;
};

// Where the variance of one weight may be found, from `count` shares. A kernel may drop at any rate near the
// one asked for, and scale the rest by either.
VarianceBounds variance_interval(double rate, double count, double inverse_weights) {
  VarianceBounds interval;
  for (const double drawn :
       {std::max(rate - kRateSlack, 0.0), rate, std::min(rate + kRateSlack, (1 + rate) / 2)}) {
    for (const double factor : {1 / (1 - rate), 1 / (1 - drawn)}) {
      const double step = factor * factor;
      const double spread = drawn * (1 - drawn);
      const double variance = step * spread;
      // The standard error of a variance, with the kurtosis of sums of few draws.
      const double kurtosis = step * variance * (1 - 6 * spread) * inverse_weights;
      const double error = std::sqrt(std::max(2 * variance * variance * count + kurtosis, 0.0)) / count;
      const double taken_by_mean = kStandardErrors * kStandardErrors * variance / count;
      interval.low = std::min(interval.low, variance - kStandardErrors * error - taken_by_mean);
      interval.high = std::max(interval.high, variance + kStandardErrors * (error + step / count));
    }
  }
  return interval;
}

InputRecipe shifted_recipe(const Case& c, bool higher) {
  const double shift = higher ? kScoreShift : -kScoreShift;
  InputRecipe recipe = {
      .name = higher ? "with V = 1 and all scores 200 higher" : "with V = 1 and all scores 200 lower",
      .v = {.mean = 1, .deviation = 0},
      .sinks = kIdleSinks};
  if (c.mla) {  // V may be all of K, so the shift comes from Q alone
    const double mean = shift / c.softmax_scale() / static_cast<double>(c.head_dim);
    recipe.q.mean = static_cast<float>(std::clamp<double>(mean, -kLargestE4m3, kLargestE4m3));
    recipe.k = recipe.v;
    return recipe;
  }
  recipe.shift = {.amount = shift};
  // FP8 tensor cores lose the small terms of a long sum, which `check` has a case for. Here few keys count.
  if (c.dtype == Dtype::kE4m3) recipe.q.deviation = recipe.k.deviation = 3;
  return recipe;
}

// In e4m3 a row's sum may come from the weights before they are rounded, and O may be rounded to e4m3 too.
double ones_slack(const Case& c, const Measurement& measurement) {
  const double limit = error_limit(padded(c), measurement.traits().materialised);
  return std::max(kOnesSlack, c.dtype == Dtype::kE4m3 ? 2 * limit : limit);
}

}  // namespace

void probe_large_scores(const Session& session, const Case& c, const CaseTensors& tensors,
                        const Group& group) {
  Group exact = still_running(group);
  // Some implementations store the product of Q and K before they scale it.
  const bool overflows_stored = c.dtype == Dtype::kF16 && 2 * kScoreShift / c.softmax_scale() > kLargestF16;
  std::erase_if(exact, [&](const Measurement* measurement) {
    return measurement->tolerance() || (measurement->traits().materialised && overflows_stored);
  });
  if (exact.empty()) return;
  for (const bool higher : {true, false}) {
    probe(session, tensors, exact, InputSource(session.device, c, shifted_recipe(c, higher)),
          [&](const Measurement& measurement) {
            return judge_ones(session.device, c, tensors.problem().o, ones_slack(c, measurement));
          });
  }
}

void probe_dropout(const Session& session, const Case& c, const CaseTensors& tensors, const Group& group) {
  Group own = still_running(group);
  std::erase_if(own, [](const Measurement* measurement) { return !measurement->draws_own_dropout(); });
  if (own.empty()) return;

  // Each channel of V marks keys of its own, so every element of O is a sample of its own.
  session.announce("");
  const std::vector<RowId> rows =
      sample_queries(c, kDropoutRows, derive_seed(session.settings.seed, kProbeStream));
  std::vector<int64_t> seen;
  seen.reserve(rows.size());
  for (const RowId& row : rows) seen.push_back(keys_seen_by(c, row.token).count);
  const int64_t periods = std::ranges::max(seen) / (kWeightsPerElement * c.value_dim()) + 1;
  InputRecipe recipe = {.name = "with equal scores",
                        .q = {.deviation = 0},
                        .sinks = kIdleSinks,
                        .marked_period = periods * c.value_dim()};
  if (is_quantised(c)) recipe.largest_mark = 1;
  const InputSource source(session.device, c, recipe);

  Problem undropped = tensors.problem();
  source.fill(undropped, 0);
  undropped.dropout = 0;
  undropped.pass = Pass::kFwd;
  const std::vector<double> expected = session.device.reference_query_rows(undropped, rows, {}).o;

  probe(session, tensors, own, source, [&](const Measurement& measurement) {
    const std::vector<float> actual = session.device.gather_rows(tensors.problem().o, rows);
    std::vector<KeptShare> shares;
    for (size_t i = 0; i < actual.size(); ++i) {
      const double weights =
          expected[i] * static_cast<double>(seen[i / c.value_dim()]) / source.recipe().marked_value();
      if (weights > 0) shares.push_back({actual[i] / expected[i], std::round(weights)});
    }
    const double limit = error_limit(padded(c), measurement.traits().materialised);
    return judge_dropout(shares, c.dropout, std::max(limit, measurement.tolerance().value_or(0)));
  });
}

std::string judge_dropout(std::span<const KeptShare> shares, double rate, double rounding) {
  if (shares.empty()) return {};
  double draws = 0;
  double kept = 0;
  double inverse_weights = 0;
  for (const KeptShare& sample : shares) {
    draws += sample.weights;
    kept += sample.weights * sample.share;
    inverse_weights += 1 / sample.weights;
  }
  const double mean = kept / draws;
  if (std::abs(mean - 1) > rounding + mean_slack(rate, draws)) {
    return fmt::format("under dropout {} the weights have a mean of {:.3g}, expected 1", rate, mean);
  }

  const auto count = static_cast<double>(shares.size());
  double variance = 0;
  for (const KeptShare& sample : shares)
    variance += sample.weights * std::pow(sample.share - mean, 2) / count;
  const VarianceBounds interval = variance_interval(rate, count, inverse_weights);
  if (variance >= interval.low * (1 - 2 * rounding) &&
      variance <= interval.high * (1 + 2 * rounding) + draws / count * rounding * rounding) {
    return {};
  }
  return fmt::format("under dropout {} the weights have a variance of {:.3g}, expected {:.3g}", rate,
                     variance, rate / (1 - rate));
}

}  // namespace attnbench
