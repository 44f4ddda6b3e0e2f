#include "spec/model_calls.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "spec/filter.hpp"
#include "spec/inputs.hpp"
#include "spec/pattern.hpp"
#include "spec/requests.hpp"

namespace attnbench {
namespace {

constexpr auto kFormAxes = std::to_array<std::string_view>({"mla", "kv_heads", "head_dim", "v_head_dim"});
// A new token, and the guesses that speculative decoding checks with it.
constexpr std::int64_t kMostDecodeQueries = 4;

struct RequestForms {
  std::vector<RequestRun> prefills;
  std::vector<RequestRun> decodes;  // a few queries against a cache, in the forward pass
};

RequestForms forms_of(const Case& c) {
  std::vector<RequestRun> runs = {{c.batch, c.seq, c.seq_kv}};
  if (has_requests(c)) runs = parse_requests(to_string(c.requests));
  RequestForms forms;
  for (const RequestRun& run : runs) {
    const bool decodes = !has_backward(c) && c.lengths == Label::kNone && run.queries <= kMostDecodeQueries &&
                         run.queries < run.keys;
    (decodes ? forms.decodes : forms.prefills).push_back(run);
  }
  return forms;
}

// A model with MLA decodes against its latent, and projects that up to keys and values for a prefill. False
// if the spec fixes the form.
bool form_follows_requests(const Case& c, const GivesAxis& gives) {
  return std::ranges::none_of(kFormAxes, gives) && c.scope != Scope::kLayer &&
         input_kind(c) != InputKind::kFile && !is_digest(to_string(c.requests));
}

bool attends_to_latent(const Case& c, const GivesAxis& gives) {
  if (gives("mla")) return c.mla;
  return form_follows_requests(c, gives) && forms_of(c).prefills.empty();
}

// The batch as each layer is called with it: whole, or with MLA its prefills and then its decodes.
std::vector<PlannedCase> parts_of(const Model& model, const PlannedCase& batch, const GivesAxis& gives) {
  const bool has_latent =
      std::ranges::any_of(model.kinds, [](const LayerKind& kind) { return kind.latent_dim > 0; });
  if (!has_latent || !form_follows_requests(batch.problem, gives)) return {batch};
  const RequestForms forms = forms_of(batch.problem);
  if (forms.prefills.empty() || forms.decodes.empty()) return {batch};
  std::vector<PlannedCase> parts(2, batch);
  parts[0].problem.requests = intern(format_requests(forms.prefills));
  parts[1].problem.requests = intern(format_requests(forms.decodes));
  return parts;
}

// The scale stays that of the projected heads.
void take_latent(Case& c, const LayerKind& kind, const GivesAxis& gives) {
  c.scale = c.softmax_scale();
  c.mla = true;
  if (!gives("kv_heads")) c.kv_heads = 1;
  if (!gives("head_dim")) c.head_dim = kind.latent_dim;
  if (!gives("v_head_dim")) c.v_head_dim = kind.latent_rank;
}

// Fills in what the spec leaves to the model.
void take_layers(PlannedCase& planned, const LayerKind& kind, const GivesAxis& gives) {
  Case& c = planned.problem;
  for (const auto& [name, values] : kind.axes) {
    if (!gives(name)) axis_named(name).set(c, values.front());
  }
  apply_totals(planned);
  planned.origin.hidden = 0;  // it holds for the whole model, not for a GPU's share
  follow_leaders(c, [&](std::string_view axis) { return gives(axis) || kind.axes.contains(axis); });
  if (kind.latent_dim > 0 && attends_to_latent(c, gives)) take_latent(c, kind, gives);
}

// Gives the case one GPU's heads, repeating KV heads if there are too few. False if they do not divide.
bool split_heads(Case& c, std::int64_t tp) {
  if (c.heads % tp != 0 || (c.kv_heads % tp != 0 && tp % c.kv_heads != 0)) return false;
  c.heads /= tp;
  c.kv_heads = std::max<std::int64_t>(c.kv_heads / tp, 1);
  return true;
}

// The keys that a cache has to keep, over all the sequences.
std::int64_t cached_tokens(const Case& c) {
  const auto kept = [&](std::int64_t length) {
    for (const std::int64_t reach : {c.window, c.chunk})
      length = reach > 0 ? std::min(length, reach) : length;
    return length;
  };
  if (c.pattern.sequences == 0) return c.batch * kept(c.seq_kv);
  if (kept(c.pattern.longest_keys) == c.pattern.longest_keys) return c.seq_kv;
  const Sequences sequences = sequences_of(c);
  std::int64_t tokens = 0;
  for (std::int64_t i = 0; i < sequences.size(); ++i) tokens += kept(sequences[i].keys.size());
  return tokens;
}

}  // namespace

ModelCalls calls_of(const ModelShare& share, const PlannedCase& batch, const GivesAxis& gives) {
  const Model& model = *share.model;
  const std::vector<PlannedCase> parts = parts_of(model, batch, gives);
  ModelCalls pass = {.per_layer = std::ssize(parts)};
  if (pass.per_layer > 1) {
    pass.notices.push_back(fmt::format(
        "{}: a batch that mixes prefills and decodes is two cases, since servers make a call for each form",
        model.name));
  }
  for (const LayerKind& kind : model.kinds) {
    for (PlannedCase part : parts) {
      take_layers(part, kind, gives);
      if (Case& c = part.problem; c.heads % c.kv_heads == 0 && !split_heads(c, share.tp)) {
        pass.notices.push_back(fmt::format("tp {} drops {}, since it does not divide its {}:{} heads",
                                           share.tp, model.name, c.heads, c.kv_heads));
        pass.calls.clear();
        return pass;
      }
      pass.calls.push_back({&kind, std::move(part)});
    }
  }
  return pass;
}

double kv_cache_bytes(const LayerKind& kind, const Case& c) {
  // Every GPU keeps the whole of an MLA latent.
  const std::int64_t per_token =
      kind.latent_dim > 0 ? kind.latent_dim : c.kv_heads * (c.head_dim + (c.mla ? 0 : c.value_dim()));
  return static_cast<double>(kind.caching_layers * element_bytes(c.kv_dtype())) *
         static_cast<double>(per_token) * static_cast<double>(cached_tokens(c));
}

}  // namespace attnbench
