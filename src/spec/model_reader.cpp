#include "spec/model_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "spec/model.hpp"
#include "spec/model_layers.hpp"

namespace attnbench {
namespace {

constexpr auto kAlibiKeys = std::to_array<std::string_view>({"alibi", "use_alibi"});
constexpr auto kRelativeBiasKeys = std::to_array<std::string_view>(
    {"relative_attention", "relative_attention_num_buckets", "has_relative_attention_bias", "use_rel_pos",
     "use_relative_position_bias", "use_shared_relative_position_bias", "use_relative_position_embeddings"});

const ConfigJson& no_keys() {
  static const ConfigJson kEmpty = ConfigJson::object();
  return kEmpty;
}

// A stack of layers in a config, such as a vision encoder or a language model.
struct Tower {
  std::string name;  // as ModelRequest::tower
  const ConfigJson* keys;
  std::string type_name;
};

void require_no_bias(const ModelConfig& config) {
  const auto refuse = [](std::string_view bias, std::string_view key) {
    throw InputError(
        fmt::format("its attention cannot be described: it adds {} to its scores ({})", bias, key));
  };
  for (const std::string_view key : kAlibiKeys) {
    if (config.is_on(key)) refuse("ALiBi", key);
  }
  for (const std::string_view key : kRelativeBiasKeys) {
    if (config.is_on(key)) refuse("a relative position bias", key);
  }
  const std::string positions = to_lower(config.text("position_embedding_type"));
  if (positions == "alibi") refuse("ALiBi", "position_embedding_type");
  if (positions.starts_with("relative")) refuse("a relative position bias", "position_embedding_type");
}

std::int64_t kv_heads_of(const ModelConfig& config, std::int64_t heads) {
  const std::int64_t stated = config.count("num_key_value_heads");
  if (config.is_on("multi_query") && !config.is_on("new_decoder_architecture")) return 1;
  if (config.is_on("multi_query_attention")) return config.required("multi_query_group_num");
  return stated == 0 ? heads : stated;
}

// DeepSeek folds YaRN's correction of the scores into the scale.
double yarn_correction(const ModelConfig& config) {
  const ConfigJson* keys = config.object("rope_scaling");
  if (keys == nullptr) return 1;
  const ModelConfig rope(*keys, no_keys());
  if (rope.text("rope_type") == "default" || !rope.is_on("mscale_all_dim") || rope.number("factor") <= 1)
    return 1;
  return std::pow(0.1 * rope.number("mscale_all_dim") * std::log(rope.number("factor")) + 1, 2);
}

double scale_of(const ModelConfig& config, const Case& c, bool is_latent) {
  if (const double scalar = config.number("query_pre_attn_scalar"); scalar > 0) return 1 / std::sqrt(scalar);
  if (const double scale = config.number("attention_multiplier"); scale > 0) return scale;
  if (config.flag("scale_attn_weights") == false) return 1;
  return c.default_scale() * (is_latent ? yarn_correction(config) : 1);
}

// The heads and the scores of one layer, without its mask.
LayerKind read_heads(const ModelConfig& config) {
  LayerKind kind;
  Case c;
  c.heads = config.required("num_attention_heads");
  c.kv_heads = kv_heads_of(config, c.heads);
  c.head_dim = config.count("head_dim");
  c.v_head_dim = config.count("v_head_dim");
  const auto hidden_a_head = [&] {
    const std::int64_t hidden = config.required("hidden_size");
    if (hidden < c.heads)
      throw InputError(fmt::format("a hidden_size of {} has no room for {} heads", hidden, c.heads));
    return hidden / c.heads;
  };
  if (const std::int64_t rank = config.count("kv_lora_rank")) {
    // The latent is projected up to a key and a value for each head. Here head_dim is the rotary part alone.
    const std::int64_t rotary = config.count("qk_rope_head_dim");
    kind.latent_dim = rank + rotary;
    kind.latent_rank = rank;
    c.kv_heads = c.heads;
    c.head_dim = config.required("qk_nope_head_dim") + rotary;
    if (c.v_head_dim == 0) c.v_head_dim = hidden_a_head();
  }
  if (c.head_dim == 0) c.head_dim = hidden_a_head();
  if (c.heads % c.kv_heads != 0)
    throw InputError(fmt::format("its {} heads are not a multiple of its {} KV heads", c.heads, c.kv_heads));

  const auto checked = [](std::string_view axis, double value) {
    return with_context(
        axis, [&] { return std::get<double>(axis_named(axis).parse(fmt::format("{}", value)).front()); });
  };
  c.scale = checked("scale", scale_of(config, c, kind.latent_dim > 0));
  c.softcap = checked("softcap", config.number("attn_logit_softcapping"));
  c.sinks = config.flag("attention_sinks").value_or(false);
  c = canonical(c);
  for (const Axis& axis : case_axes()) {
    if (axis.name == "heads" || axis.name == "head_dim" || !axis.is_implied(c))
      kind.axes[axis.name] = {axis.get(c)};
  }
  return kind;
}

// Adds one tower's layers to a model.
class TowerReader {
 public:
  TowerReader(const Tower& tower, const ModelConfig& whole, Model& model)
      : tower_(tower),
        whole_(whole),
        model_(model),
        type_(find_model_type(tower.type_name, tower.name)),
        defaults_(type_ != nullptr ? type_->defaults() : no_keys()),
        config_(*tower.keys, defaults_, key_prefix()) {}

  // Cross-attention is timed only beside the encoder that it attends to.
  void read(bool with_encoder) {
    require_no_bias(config_);
    config_.required("num_attention_heads");  // first, for the config of a model without attention
    causal_ = read_causality();
    std::vector<LayerType> types = layer_types(config_, type_, causal_);
    const std::int64_t count = std::ssize(types);
    if (config_.is_on("add_cross_attention") || config_.is_on("cross_attention_dim") ||
        tower_.name == "decoder")
      types.insert(types.end(), types.size(), LayerType::kCross);
    const std::int64_t first_sharing = count - config_.count("num_kv_shared_layers");
    const std::map<std::int64_t, const ConfigJson*> own_keys = per_layer_keys();
    dtype_ = read_dtype();

    for (std::int64_t layer = 0; layer < std::ssize(types); ++layer) {
      const LayerType type = types[static_cast<std::size_t>(layer)];
      if (type == LayerType::kNoAttention || (type == LayerType::kCross && !with_encoder)) continue;
      const ConfigJson global = type == LayerType::kFull ? global_layer_keys() : no_keys();
      const ConfigJson& keys = own_keys.contains(layer) ? *own_keys.at(layer) : global;
      LayerKind kind = keys.empty() ? read_layer(config_, type) : read_layer(config_.overlaid(keys), type);
      if (with_encoder && type != LayerType::kCross) kind.name = tower_.name;
      add(std::move(kind), causal_ && (layer < first_sharing || first_sharing <= 0 || layer >= count));
    }
    if (type_ == nullptr) {
      require_nothing_unread(config_, types);
      note_assumptions();
    }
    note_omissions(types, count, with_encoder);
  }

 private:
  // BART's family keeps both towers in one object, and a decoder of that family keeps its spelling.
  std::string key_prefix() const {
    const bool has_both = type_ != nullptr && type_->role == ModelRole::kEncoderDecoder;
    return has_both || tower_.keys->contains(tower_.name + "_attention_heads") ? tower_.name + "_" : "";
  }

  bool read_causality() const {
    const ConfigJson* both_ways = config_.find("use_bidirectional_attention");
    if (both_ways != nullptr && (*both_ways == true || *both_ways == "all")) return false;
    if (const std::optional<bool> stated = config_.flag("is_causal")) return *stated;
    if (tower_.name == "decoder" || tower_.name == "encoder") return tower_.name == "decoder";
    if (config_.is_on("is_decoder")) return true;
    return type_ != nullptr ? type_->role == ModelRole::kDecoder : looks_like_decoder();
  }

  bool looks_like_decoder() const {
    if (tower_.name != "text" || tower_.keys->contains("_class_name")) return false;
    const ConfigJson* classes = config_.list("architectures");
    const std::string name =
        classes != nullptr && classes->front().is_string() ? classes->front().get<std::string>() : "";
    if (name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel")) return true;
    const auto is_in_type = [&](const char* word) {
      return tower_.type_name.find(word) != std::string::npos;
    };
    if (name.ends_with("ForMaskedLM") ||
        std::ranges::any_of(std::array{"bert", "encoder", "vision_model"}, is_in_type))
      return false;
    if (config_.is_on("num_key_value_heads")) return true;
    // These keys come from BERT, ViT and the speech encoders.
    return !is_dual_encoder(whole_.text("model_type")) &&
           std::ranges::none_of(std::array{"type_vocab_size", "attention_probs_dropout_prob", "patch_size",
                                           "image_size", "num_mel_bins", "conv_kernel"},
                                [&](const char* key) { return tower_.keys->contains(key); });
  }

  std::vector<AxisValue> read_dtype() {
    std::string name = whole_.is_on("dtype") ? whole_.text("dtype") : config_.text("dtype");
    if (name.empty()) name = defaults_.value("dtype", "");
    const std::string word = to_lower(name.substr(name.rfind('.') + 1));  // of "torch.float16"
    const std::vector<Word>& words = axis_named("dtype").words;
    const auto found = std::ranges::find(words, word, &Word::text);
    // Weights in FP8 say nothing of the attention.
    if (found != words.end() && found->value != AxisValue(std::int64_t{ATTNBENCH_E4M3}))
      return {found->value};
    if (!name.empty())
      note(fmt::format("its dtype {} is none of f16, bf16 and f32, so the default applies", in_quotes(name)));
    return {};
  }

  std::map<std::int64_t, const ConfigJson*> per_layer_keys() const {
    std::map<std::int64_t, const ConfigJson*> keys;
    const ConfigJson* layers = config_.object("per_layer_config");
    for (const auto& item : (layers != nullptr ? *layers : no_keys()).items()) {
      if (!item.value().is_object() || item.value().contains("skip"))
        throw InputError(fmt::format("per_layer_config: cannot describe layer {}", in_quotes(item.key())));
      keys[with_context("per_layer_config",
                        [&] { return parse_count(item.key(), 0, kLargestExactInteger); })] = &item.value();
    }
    return keys;
  }

  // Gemma 4's older way to give its full layers other heads.
  ConfigJson global_layer_keys() const {
    ConfigJson keys = no_keys();
    if (config_.states("per_layer_config")) return keys;
    if (const std::int64_t head_dim = config_.count("global_head_dim")) keys["head_dim"] = head_dim;
    const std::int64_t kv_heads = config_.count("num_global_key_value_heads");
    if (kv_heads > 0 && config_.is_on("attention_k_eq_v")) keys["num_key_value_heads"] = kv_heads;
    return keys;
  }

  LayerKind read_layer(const ModelConfig& config, LayerType type) const {
    LayerKind kind = read_heads(config);
    kind.name = type == LayerType::kCross ? "cross" : "full";
    if (causal_ && type != LayerType::kCross) kind.axes["causal"] = {true};
    if (!dtype_.empty()) kind.axes["dtype"] = dtype_;
    const auto limit = [&](const char* name, std::string_view axis, std::int64_t keys) {
      if (keys == 0) return;
      kind.name = name;
      kind.axes[axis] = {keys};
    };
    if (type == LayerType::kSliding) limit("sliding", "window", window_of(config, causal_));
    if (type == LayerType::kChunked) limit("chunked", "chunk", config.count("attention_chunk_size"));
    return kind;
  }

  void add(LayerKind layer, bool has_cache) {
    auto kind = std::ranges::find_if(model_.kinds, [&](const LayerKind& known) {
      return known.name == layer.name && known.axes == layer.axes;
    });
    if (kind == model_.kinds.end()) kind = model_.kinds.insert(kind, std::move(layer));
    ++kind->layers;
    kind->caching_layers += has_cache ? 1 : 0;
  }

  void note(std::string notice) { model_.notices.push_back(std::move(notice)); }

  void note_assumptions() {
    const auto any_has = [&](std::string_view axis) {
      return std::ranges::any_of(model_.kinds,
                                 [&](const LayerKind& kind) { return kind.axes.contains(axis); });
    };
    std::vector<std::string_view> assumed = {causal_ ? "causal attention" : "no causal mask"};
    if (!any_has("scale")) assumed.emplace_back("a scale of 1/sqrt(head_dim)");
    if (!any_has("softcap")) assumed.emplace_back("no softcap");
    if (!any_has("sinks")) assumed.emplace_back("no sinks");
    note(fmt::format("{}, so this assumes {} and no position bias",
                     tower_.type_name.empty()
                         ? "it has no model_type"
                         : fmt::format("its model_type {} is unknown", in_quotes(tower_.type_name)),
                     fmt::join(assumed, ", ")));
  }

  void note_omissions(const std::vector<LayerType>& types, std::int64_t count, bool with_encoder) {
    if (const auto others = std::ranges::count(types, LayerType::kNoAttention))
      note(fmt::format("{} of its {} layers have no softmax attention, and are left out", others, count));
    if (const auto cross = std::ranges::count(types, LayerType::kCross); cross > 0 && !with_encoder)
      note(fmt::format("the cross-attention of {} layers is left out, since its keys come from elsewhere",
                       cross));
    if (config_.is_on("scale_attn_by_inverse_layer_idx"))
      note("every layer runs with the scale of the first");
    if (type_ != nullptr && type_->rule == LayerRule::kAllFull && window_of(config_, causal_) > 0 &&
        !config_.is_on("layer_types"))
      note(fmt::format("{} has no sliding layers, so its sliding_window is ignored", tower_.type_name));
  }

  const Tower& tower_;
  const ModelConfig& whole_;
  Model& model_;
  const ModelType* type_;  // null if it is unknown
  ConfigJson defaults_;
  ModelConfig config_;
  bool causal_ = false;
  std::vector<AxisValue> dtype_;  // empty for the device's default
};

// The towers of a config, with the one to run by default first. An encoder and its decoder come as a pair.
std::vector<Tower> towers_of(const ConfigJson& file) {
  const ModelConfig whole(file, no_keys());
  const std::string type_name = whole.text("model_type");
  const ModelType* type = find_model_type(type_name, "text");
  if (type != nullptr && type->role == ModelRole::kEncoderDecoder)
    return {{"encoder", &file, type_name}, {"decoder", &file, type_name}};

  std::vector<Tower> towers;
  const auto add = [&](const char* name, std::initializer_list<const char*> spellings) {
    for (const char* key : spellings) {
      const ConfigJson* keys = whole.find(key);
      if (keys == nullptr || !keys->is_object()) continue;
      const std::string own =
          with_context(key, [&] { return ModelConfig(*keys, no_keys()).text("model_type"); });
      towers.push_back({name, keys, own.empty() ? type_name : own});
      return true;
    }
    return false;
  };
  if (type_name.ends_with("encoder-decoder")) {
    if (!add("encoder", {"encoder"}) || !add("decoder", {"decoder"}))
      throw InputError("it lacks its encoder or its decoder");
    return towers;
  }
  if (whole.is_on("is_encoder_decoder") || whole.is_on("encoder_attention_heads")) {
    require_no_bias(whole);
    throw InputError(
        fmt::format("it is an encoder-decoder of the unknown model_type {}, so its masks are unclear",
                    in_quotes(type_name)));
  }
  const bool is_dual = is_dual_encoder(type_name);
  if (is_dual && !add("vision", {"vision_config"})) towers.push_back({"vision", &no_keys(), type_name});
  if (!add("text", {"text_config", "llm_config", "language_config"}) &&
      (type != nullptr || whole.find("num_attention_heads") != nullptr))
    towers.push_back({"text", is_dual ? &no_keys() : &file, type_name});
  if (!is_dual) add("vision", {"vision_config"});
  add("audio", {"audio_config"});
  const bool has_main_tower = !towers.empty() && (is_dual || towers.front().name == "text");
  if (!has_main_tower) towers.insert(towers.begin(), {"text", &file, type_name});
  return towers;
}

void read_towers(const ConfigJson& file, const std::string& wanted, Model& model) {
  const ModelConfig whole(file, no_keys());
  const ConfigJson* thinker = whole.object("thinker_config");  // where Qwen's Omni models keep their towers
  const std::vector<Tower> towers = towers_of(thinker != nullptr ? *thinker : file);
  std::vector<std::string> names;
  for (const Tower& tower : towers) names.push_back(tower.name);
  if (wanted.empty() && names.front() == "encoder") {
    for (const Tower& tower : towers) TowerReader(tower, whole, model).read(/*with_encoder=*/true);
    model.notices.emplace_back(
        "its encoder, decoder and cross-attention all run at the same lengths; "
        "add :encoder or :decoder to its path for one of them");
    return;
  }
  const auto chosen = wanted.empty() ? towers.begin() : std::ranges::find(towers, wanted, &Tower::name);
  if (chosen == towers.end())
    throw InputError(fmt::format("it has no {} tower, only {}", wanted, fmt::join(names, ", ")));
  TowerReader(*chosen, whole, model).read(/*with_encoder=*/false);
  if (model.kinds.empty()) throw InputError("none of its layers has softmax attention");
  if (wanted.empty() && towers.size() > 1) {
    model.notices.push_back(fmt::format("this is its {} tower; add :{} to its path for another",
                                        names.front(), fmt::join(std::span(names).subspan(1), " or :")));
  }
}

ConfigJson config_for(const ModelRequest& request) {
  if (!request.is_file()) {
    const auto found = std::ranges::find(builtin_models(), request.source, &BuiltinModel::name);
    if (found == builtin_models().end())
      throw InputError("no such file or folder with a config.json, and an " +
                       unknown_name("model", request.source, builtin_model_names()));
    ConfigJson json = ConfigJson::parse(found->config);
    json["dtype"] = "bfloat16";
    return json;
  }
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(request.source, error);
  if (std::filesystem::is_directory(status)) throw InputError("this folder has no config.json");
  if (status.type() == std::filesystem::file_type::not_found)
    throw InputError("no such file; attnbench downloads nothing, so fetch the model's config.json first");
  return read_config_file(request.source);
}

}  // namespace

std::int64_t Model::layers() const {
  std::int64_t count = 0;
  for (const LayerKind& kind : kinds) count += kind.layers;
  return count;
}

Model read_model(Label label) {
  const ModelRequest request(label);
  Model model{.name = request.name()};
  with_context(request.is_file() ? "model " + printable(request.source) : "model",
               [&] { read_towers(config_for(request), request.tower, model); });
  return model;
}

std::vector<std::string> builtin_model_names() {
  std::vector<std::string> names;
  for (const BuiltinModel& model : builtin_models()) names.emplace_back(model.name);
  return names;
}

std::string summary_of(const Model& model) {
  const AxisValues& axes = model.kinds.front().axes;
  const auto text = [&](std::string_view before, std::string_view axis) {
    return axes.contains(axis) ? fmt::format("{}{}", before, axis_named(axis).format(axes.at(axis).front()))
                               : "";
  };
  std::vector<std::string> kinds;
  for (const LayerKind& kind : model.kinds) kinds.push_back(fmt::format("{} {}", kind.layers, kind.name));
  return fmt::format("{}{} heads of {}{}; {} layers", text("", "heads"), text(":", "kv_heads"),
                     text("", "head_dim"), text("/", "v_head_dim"), fmt::join(kinds, " and "));
}

}  // namespace attnbench
