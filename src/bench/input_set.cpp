#include "bench/input_set.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "base/random.hpp"
#include "bench/compare.hpp"
#include "bench/measurement.hpp"

namespace attnbench {
namespace {

// A KV head of the reference costs as much as that head's whole forward pass, in fp64.
struct SampleSize {
  int64_t queries;
  int64_t kv_heads;
};

SampleSize sample_size(Mode mode) {
  return mode == Mode::kCheck ? SampleSize{768, 4} : SampleSize{256, 2};
}

void append(ExpectedRows& expected, const KeySample& sample, const std::vector<double>& values) {
  for (const int64_t key : sample.keys) expected.rows.push_back({sample.batch, sample.kv_head, key});
  expected.values.insert(expected.values.end(), values.begin(), values.end());
}

// The model's error is one draw of what a right kernel's may be.
constexpr double kModelSlack = 3;

// The results in the order of attention_tensors().
enum ResultIndex : size_t { kResultO, kResultDq, kResultDk, kResultDv };

void report(std::string& failures, std::string_view name, const std::string& failure) {
  if (!failure.empty()) failures += fmt::format("{}{}: {}", failures.empty() ? "" : "\n", name, failure);
}

double model_error(const ExpectedRows& exact, const ExpectedRows& model, const Rounding& rounding) {
  std::vector<float> stored;
  stored.reserve(model.values.size());
  for (const double value : model.values) stored.push_back(static_cast<float>(rounding.stored(value)));
  const double error = compare_rows(exact, stored, std::numeric_limits<double>::infinity()).rel_error;
  return std::isfinite(error) ? error : 0;  // or anything would pass
}

// In each channel, over a KV head's group: both sides of the first are the sum of dS * Q * K over all pairs,
// and both sides of the second that of P * dO * V. That holds under any mask, and any dropout.
void compare_identities(Device& device, const Problem& problem, std::optional<double> key_limit,
                        double value_limit, std::string& failures) {
  const auto compare = [&](const TensorView& by_key, const TensorView& key_side, const TensorView& by_query,
                           const TensorView& query_side, double limit) {
    const std::vector<ProductSums> left = device.sum_products(by_key, key_side, 1);
    return compare_sums(problem, left, device.sum_products(by_query, query_side, problem.group()), limit);
  };
  if (key_limit) {
    report(failures, "the sums of dK * K and dQ * Q",
           compare(problem.d_k, problem.k, problem.d_q, problem.q, *key_limit));
  }
  report(failures, "the sums of dV * V and dO * O",
         compare(problem.d_v, problem.v, problem.d_o, problem.o, value_limit));
}

}  // namespace

InputSet::InputSet(const Session& session, const Case& c, const CaseTensors& tensors, InputRecipe recipe,
                   uint64_t number)
    : session_(session),
      case_(c),
      tensors_(tensors),
      recipe_(std::move(recipe)),
      source_(session.device, c, recipe_),
      reference_(session, c, tensors.problem()),
      number_(number),
      seed_(derive_seed(session.settings.seed, number)) {
  const SampleSize size = sample_size(session.mode);
  if (has_backward(c)) key_samples_ = {sample_keys(c, size.kv_heads, seed_)};
  if (source_.recipe().edge_dominated) {
    query_samples_ = {sample_long_queries(c, seed_)};
    return;
  }
  query_samples_ = {sample_queries(c, size.queries, seed_)};
  if (std::ssize(query_samples_.front()) < c.query_rows())
    query_samples_.push_back(sample_every_head(c, seed_));
  // On large scores, a small sample may hold nothing but rounding.
  if (!has_requests(c) || source_.recipe().large_scores) return;
  std::ranges::move(sample_request_queries(c), std::back_inserter(query_samples_));
  if (has_backward(c))
    std::ranges::move(sample_request_keys(c, size.kv_heads, seed_), std::back_inserter(key_samples_));
}

void InputSet::load() {
  session_.announce("");
  for (const Tensor& input : tensors_.inputs()) input.buffer.poison();
  redraw();
  if (source_.recipe().edge_dominated) source_.amplify_edge_keys(tensors_.problem(), query_samples_.front());
  input_digests_ = tensors_.digests(tensors_.inputs());
  if (tensors_.layer() != nullptr) {
    // Some implementations launch while they prepare, before the layer has given them anything to read.
    source_.fill(tensors_.problem(), seed_);
  } else if (expected_.empty()) {
    expected_ = compute_reference();
    if (case_.sinks && has_backward(case_)) expected_d_sinks_ = reference_.sink_gradients();
    const bool is_timed = session_.mode == Mode::kMeasure || session_.mode == Mode::kBreakdown;
    if (is_quantised(case_) && is_timed && number_ == 0) unquantised_ = compute_unquantised();
  }
}

void InputSet::draw(uint64_t number) const {
  const uint64_t seed = derive_seed(session_.settings.seed, number);
  if (tensors_.layer() != nullptr) {
    tensors_.draw(source_.recipe(), seed);
  } else {
    source_.fill(tensors_.problem(), seed, static_cast<int64_t>(number));
  }
}

std::vector<InputSet::Expected> InputSet::compute_rows(const Rounding& rounding) const {
  const std::vector<double>& known = source_.recipe().expected_o;
  Expected o;
  Expected d_q;
  for (const std::vector<RowId>& rows : query_samples_) {
    QueryReference by_query = reference_.query_rows(rows, rounding);
    if (!known.empty()) {
      for (size_t i = 0; i < by_query.o.size(); ++i) by_query.o[i] = known[rows[i / case_.value_dim()].token];
    }
    o.push_back({{rows, std::move(by_query.o)}});
    d_q.push_back({{rows, std::move(by_query.d_q)}});
  }
  if (!has_backward(case_)) return {o};

  Expected d_k(key_samples_.size());
  Expected d_v(key_samples_.size());
  for (size_t i = 0; i < key_samples_.size(); ++i) {
    for (const KeySample& head : key_samples_[i]) {
      const KeyReference by_key = reference_.key_rows(head, rounding);
      append(d_k[i], head, by_key.d_k);
      append(d_v[i], head, by_key.d_v);
    }
  }
  return {o, d_q, d_k, d_v};
}

std::vector<InputSet::Expected> InputSet::compute_reference() const {
  std::vector<Expected> results = compute_rows({});
  if (!source_.recipe().large_scores) return results;
  const Rounding rounding(padded(case_));
  const std::vector<Expected> model = compute_rows(rounding);
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t sample = 0; sample < results[i].size(); ++sample)
      results[i][sample].model_error = model_error(results[i][sample], model[i][sample], rounding);
  }
  return results;
}

std::optional<ExpectedRows> InputSet::compute_unquantised() const {
  const Case original = unquantised(case_);
  try {
    const CaseTensors tensors(session_.device, original, session_.settings.seed);
    const InputSource source(session_.device, case_, recipe_, false);
    source.fill(tensors.problem(), seed_);
    const std::vector<RowId>& rows = query_samples_.front();
    return ExpectedRows{rows, Reference(session_, original, tensors.problem()).query_rows(rows, {}).o};
  } catch (const OutOfMemoryError&) {
    return std::nullopt;
  }
}

std::optional<double> InputSet::unquantised_error() const {
  if (!unquantised_) return std::nullopt;
  const std::vector<float> actual = session_.device.gather_rows(tensors_.problem().o, unquantised_->rows);
  return compare_rows(*unquantised_, actual, std::numeric_limits<double>::infinity()).rel_error;
}

double InputSet::judge(const Measurement& measurement) const {
  require_inputs_intact();
  const bool in_layer = tensors_.layer() != nullptr;
  if (in_layer) require_layer_repeats();

  std::string failures;
  for (const Tensor& output : tensors_.outputs()) {
    if (!output.buffer.guards_intact()) report(failures, output.name, "memory next to it was overwritten");
  }
  const bool stayed_inside = failures.empty();
  const double worst_error = compare_results(measurement, failures);
  // A NaN spreads through the rest of the layer, so only the first failure says anything.
  for (const Tensor& output : tensors_.outputs()) {
    if (in_layer && failures.empty())
      report(failures, output.name, describe_non_finite(session_.device, output.view));
  }
  if (failures.empty()) return worst_error;

  const bool stores_coarse_scores = measurement.traits().materialised && element_bytes(case_.dtype) < 4;
  if (stayed_inside && stores_coarse_scores && source_.recipe().large_scores) {
    throw UnsupportedError(
        fmt::format("it stores the scores in {}, which cannot hold those of {} inputs ({})",
                    info_of(info_of(case_.dtype).output).name, name(),
                    failures.substr(0, failures.find_first_of(",\n"))));
  }
  throw WrongResult(failures);
}

double InputSet::compare_results(const Measurement& measurement, std::string& failures) const {
  Device& device = session_.device;
  const Problem& problem = tensors_.problem();
  const std::vector<Expected> of_layer =
      tensors_.layer() != nullptr ? compute_reference() : std::vector<Expected>();
  const std::vector<Expected>& expected = of_layer.empty() ? expected_ : of_layer;
  const bool values_known = !(has_dropout(problem) && measurement.draws_own_dropout());
  const auto limit_of = [&](size_t result) {
    const double usual = error_limit(padded(case_), measurement.traits().materialised) *
                         (result == kResultO ? 1 : kGradientSlack);
    return std::max({measurement.tolerance().value_or(usual), source_.recipe().least_limit,
                     kModelSlack * expected[result].front().model_error});
  };

  double worst_error = 0;
  const std::vector<TensorEntry> results = attention_tensors(problem, Role::kOutput);
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorView& view = results[i].view;
    report(failures, results[i].name, describe_non_finite(device, view));
    if (!values_known || i >= expected.size()) continue;
    const ExpectedSample& sampled = expected[i].front();
    Comparison comparison = compare_rows(sampled, device.gather_rows(view, sampled.rows), limit_of(i));
    for (const ExpectedSample& further : std::span(expected[i]).subspan(1)) {
      if (!comparison.failure.empty()) break;
      comparison.failure = compare_each_row(further, device.gather_rows(view, further.rows),
                                            std::max(limit_of(i), kModelSlack * further.model_error));
    }
    worst_error = std::max(worst_error, comparison.rel_error);
    report(failures, results[i].name, comparison.failure);
  }

  if (failures.empty() && values_known && !expected_d_sinks_.empty()) {
    report(failures, results.back().name,
           compare_sink_gradients(expected_d_sinks_, device.gather_rows(problem.d_sinks, std::array{RowId{}}),
                                  device.sum_products(problem.d_o, problem.o, 1), problem.value_dim(),
                                  limit_of(kResultDv)));
  }

  const bool covers_all_keys =
      values_known && problem.batch * problem.kv_heads <= sample_size(session_.mode).kv_heads;
  if (failures.empty() && has_backward(problem) && !covers_all_keys) {
    // Where dQ and dK are zero on paper, their sums are nothing but rounding.
    const bool has_key_sums = !is_zero(expected[kResultDq].front());
    compare_identities(device, problem, has_key_sums ? std::optional(limit_of(kResultDk)) : std::nullopt,
                       limit_of(kResultDv), failures);
  }
  return worst_error;
}

void InputSet::require_inputs_intact() const {
  const std::vector<uint64_t> digests = tensors_.digests(tensors_.inputs());
  for (size_t i = 0; i < digests.size(); ++i) {
    if (digests[i] != input_digests_[i]) {
      throw WrongResult(fmt::format("the input {} was overwritten", tensors_.inputs()[i].name));
    }
  }
}

// The attention's inputs are among the layer's outputs. Computing those again shows whether it changed them.
void InputSet::require_layer_repeats() const {
  const std::vector<uint64_t> left = tensors_.digests(tensors_.outputs());
  tensors_.layer()->run_around_attention();
  const std::vector<uint64_t> again = tensors_.digests(tensors_.outputs());
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i] != again[i]) {
      throw WrongResult(fmt::format("the layer's {} was overwritten", tensors_.outputs()[i].name));
    }
  }
}

}  // namespace attnbench
