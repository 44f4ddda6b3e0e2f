#include "spec/spec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <utility>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "spec/knobs.hpp"
#include "spec/model.hpp"
#include "spec/settings.hpp"

namespace attnbench {
namespace {

constexpr auto kRivals = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"batch", "tokens"}, {"heads", "hidden"}, {"seconds", "samples"}});

// Flags that people try as keys. A spec must never load code or write files.
constexpr auto kFlagsOnly =
    std::to_array<std::string_view>({"plugin", "plugins", "knob", "knobs", "python", "output"});

struct ForeignNames {
  std::string_view key;
  std::string_view names;  // without their '-' and '_', between blanks
};

constexpr auto kForeignNames = std::to_array<ForeignNames>({
    {"batch", " b bs batchsize batchsizes numseqs maxnumseqs "},
    {"heads",
     " h hq nheads nheadsq numheads qheads nqheads numqheads numqoheads numqueryheads numattentionheads "},
    {"kv_heads", " hkv nheadsk nheadskv nkvheads numheadsk numheadskv numkvheads numkeyvalueheads "},
    {"seq", " s sq qlen qolen querylen seqlen seqlens seqlenq seqlenqo sqo maxseqlen sequencelength "},
    {"seq_kv", " sk skv klen kvlen seqlenk seqlenkv kvseqlen nctxkv contextlen "},
    {"head_dim", " d dhead hdim headdim headdims headsize headdimqk "},
    {"hidden", " dim dmodel hiddensize hiddendim "},
    {"model", " models modelname modelpath modelconfig hfconfig "},
    {"tp", " tpsize tensorparallel tensorparallelsize "},
    {"tokens", " totalseqlen totaltokens numtokens "},
    {"dtype", " precision qdtype datatype inputdtype "},
    {"causal", " iscausal "},
    {"window", " windowsize windowleft slidingwindow "},
    {"scale", " smscale softmaxscale "},
    {"dropout", " dropoutp pdropout "},
    {"lengths", " varlen cuseqlens "},
    {"requests", " batchspec batchspecs "},
    {"page_size", " blocksize pageblocksize kvblocksize "},
    {"kv_dtype", " kvcachedtype kvdatatype cachedtype "},
    {"pass", " mode fwd bwd fwdbwd backward "},
    {"impls", " backend backends only provider providers methods "},
    {"samples", " rep repeats iters numiters iterations "},
    {"warmup", " warmupiters dryruniters "},
    {"seed", " randomseed "},
});

// The other key of an "or" pair such as batch or tokens, or empty.
std::string_view rival_of(std::string_view key) {
  for (const auto& [one, other] : kRivals) {
    if (key == one) return other;
    if (key == other) return one;
  }
  return {};
}

std::vector<Key> declare_keys() {
  std::vector<Key> keys = {
      {.name = "name",
       .value_name = "TEXT",
       .help = "A title for the results",
       .default_text = "the spec's file name"},
      {.name = "sizes",
       .value_name = "NAMES",
       .help = "Named cases; an axis that one sets filters it, and any other is crossed with it"}};
  for (const Axis& axis : spec_axes()) {
    keys.push_back({.name = axis.name,
                    .aliases = axis.aliases,
                    .value_name = "LIST",
                    .help = axis.meaning,
                    .default_text = axis.default_text(),
                    .axis = &axis});
  }
  for (const Setting& setting : setting_table()) {
    keys.push_back({.name = setting.name,
                    .value_name = setting.value_name,
                    .help = setting.help,
                    .default_text = std::string(setting.default_text),
                    .setting = &setting});
  }
  return keys;
}

// Repeats count until the cases are expanded, so this bounds the memory that aliases can claim.
constexpr std::size_t kMostAxisValues = 10 * kMostCases;

bool contains(std::span<const std::string> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

// The settings as written, before plug-ins join and the baseline is chosen.
Settings read_settings(const Spec& spec) {
  Settings settings;
  for (const auto& entry : spec.settings) {
    std::string text;
    for (const Written& value : entry.second) text += (text.empty() ? "" : ",") + value.text;
    with_context(entry.second.front().where, [&] { find_key(entry.first).setting->read(settings, text); });
  }
  return settings;
}

// Those of `impls` that `name` stands for: itself, or all the combinations of a plug-in.
std::vector<std::string> impls_named(std::span<const std::string> impls, std::string_view name) {
  std::vector<std::string> found;
  std::ranges::copy_if(impls, std::back_inserter(found),
                       [&](const std::string& impl) { return answers_to(impl, name); });
  return found;
}

bool is_of_plugin(std::string_view impl, std::span<const std::string> plugins) {
  return !impls_named(plugins, without_knobs(impl)).empty() || contains(plugins, impl);
}

void require_known_impls(std::span<const Written> impls, std::span<const std::string> plugins) {
  for (const Written& impl : impls) {
    if (find_known_impl(canonical_impl(impl.text)) != nullptr || is_of_plugin(impl.text, plugins)) continue;
    std::vector<std::string> valid;
    for (const std::string& plugin : plugins) {
      if (!contains(valid, without_knobs(plugin))) valid.emplace_back(without_knobs(plugin));
    }
    for (const KnownImpl& known : known_impls()) valid.emplace_back(known.name);
    throw InputError(fmt::format("{}: {}", impl.where, unknown_name("implementation", impl.text, valid)));
  }
}

std::vector<std::string> join_plugins(std::vector<std::string> named, std::span<const std::string> plugins) {
  if (std::ranges::none_of(named, [&](const std::string& name) { return is_of_plugin(name, plugins); }))
    named.insert(named.end(), plugins.begin(), plugins.end());
  std::vector<std::string> impls;
  for (const std::string& name : named) {
    const std::vector<std::string> combinations = impls_named(plugins, name);
    for (const std::string& impl : combinations.empty() ? std::vector{name} : combinations) {
      if (!contains(impls, impl)) impls.push_back(impl);
    }
  }
  return impls;
}

// The spec's own sizes of this name, or else the built-in one, in any letter case.
std::vector<Size> sizes_named(std::string_view name, std::span<const Size> own) {
  std::vector<Size> found;
  std::ranges::copy_if(own, std::back_inserter(found), [&](const Size& size) { return size.name == name; });
  if (!found.empty()) return found;
  std::vector<std::string> valid;
  for (const Size& size : builtin_sizes()) {
    if (size.name == to_lower(name)) return {size};
    valid.push_back(size.name);
  }
  std::set<std::string> listed(valid.begin(), valid.end());
  for (const Size& size : own) {
    if (!size.name.empty() && listed.insert(size.name).second) valid.push_back(size.name);
  }
  throw InputError(unknown_name("size", name, valid));
}

void add_item(Spec& spec, const Key& key, const Written& item, std::span<const Size> own_sizes) {
  if (key.axis != nullptr) {
    const std::vector<AxisValue> parsed = key.axis->parse(item.text, item.folder);
    std::vector<AxisValue>& values = spec.axes[key.name];
    values.insert(values.end(), parsed.begin(), parsed.end());
    if (values.size() > kMostAxisValues) throw InputError(fmt::format("more than {} cases", kMostCases));
  } else if (key.setting != nullptr) {
    Settings checked;
    key.setting->read(checked, item.text);
    spec.settings[key.name].push_back(item);
  } else if (key.name == "sizes") {
    for (const Size& size : sizes_named(item.text, own_sizes)) spec.add_size(size);
  } else {
    spec.name = parse_name(item.text);
  }
}

}  // namespace

std::span<const Key> spec_keys() {
  static const std::vector<Key> kKeys = declare_keys();
  return kKeys;
}

std::string_view key_meaning(std::string_view foreign_name) {
  std::string word = to_lower(foreign_name);
  std::erase_if(word, [](char c) { return c == '-' || c == '_' || c == ' '; });
  for (const auto& [key, names] : kForeignNames) {
    if (names.find(" " + word + " ") != std::string_view::npos) return key;
  }
  return {};
}

const Key& find_key(std::string_view text) {
  std::string folded = to_lower(trim(text));
  std::ranges::replace(folded, '-', '_');
  for (const Key& key : spec_keys()) {
    if (key.name == folded || std::ranges::find(key.aliases, folded) != key.aliases.end()) return key;
  }
  if (std::ranges::find(kFlagsOnly, folded) != kFlagsOnly.end()) {
    throw InputError(
        fmt::format("unknown key {}: only the command line loads code or writes files", in_quotes(text)));
  }
  if (const std::string_view meant = key_meaning(text); !meant.empty())
    throw InputError(fmt::format("unknown key {}; did you mean '{}'?", in_quotes(text), meant));
  std::vector<std::string> valid;
  for (const Key& key : spec_keys()) {
    valid.emplace_back(key.name);
    valid.insert(valid.end(), key.aliases.begin(), key.aliases.end());
  }
  throw InputError(unknown_name("key", text, valid));
}

bool Size::sets(std::string_view axis) const {
  return axes.contains(axis) || axes.contains(rival_of(axis));
}

std::span<const Size> builtin_sizes() {
  const auto size = [](const char* name, std::int64_t batch, std::int64_t heads, std::int64_t seq,
                       std::int64_t head_dim) {
    return Size{name, {{"batch", {batch}}, {"heads", {heads}}, {"seq", {seq}}, {"head_dim", {head_dim}}}};
  };
  static const std::array kSizes = {size("tiny", 8, 4, 128, 64),         size("small", 8, 8, 512, 64),
                                    size("gpt2", 4, 12, 1024, 64),       size("llama3-2k", 1, 32, 2048, 128),
                                    size("llama3-4k", 1, 32, 4096, 128), size("llama3-8k", 1, 32, 8192, 128),
                                    size("vit", 1, 16, 1408, 64)};
  return kSizes;
}

bool Spec::has(std::string_view key) const {
  return axes.contains(key) || settings.contains(key) || (key == "name" && !name.empty()) ||
         (key == "sizes" && !sizes.empty());
}

void Spec::require_unset(const Key& key) const {
  if (has(key.name)) throw InputError(fmt::format("repeated key '{}'", key.name));
  if (has(rival_of(key.name)))
    throw InputError(fmt::format("give {} or {}, not both", rival_of(key.name), key.name));
}

void Spec::add(const Key& key, const Written& value, std::span<const Size> own_sizes) {
  with_context(value.where, [&] {
    if (!key.takes_list()) return add_item(*this, key, value, own_sizes);
    for (const std::string& item : split_list(value.text))
      add_item(*this, key, {item, value.where, value.folder}, own_sizes);
  });
}

void Spec::add_size(const Size& size) {
  if (sizes.size() == kMostCases) throw InputError(fmt::format("more than {} cases", kMostCases));
  sizes.push_back(size);
}

std::vector<std::filesystem::path> Spec::files() const {
  std::vector<std::filesystem::path> paths;
  const auto add_paths = [&](const AxisValues& given) {
    for (const auto& [axis, values] : given) {
      for (const AxisValue& value : values) {
        const Label* label = std::get_if<Label>(&value);
        if (label == nullptr || !to_string(*label).starts_with('/')) continue;
        paths.emplace_back(axis == "model" ? ModelRequest(*label).source : std::string(to_string(*label)));
      }
    }
  };
  add_paths(axes);
  for (const Size& size : sizes) add_paths(size.axes);
  return paths;
}

void Spec::override_with(const Spec& flags) {
  const auto has_model = [](const Size& size) { return size.sets("model"); };
  const bool yields = flags.has("model") && !has("model") && std::ranges::none_of(sizes, has_model);
  const auto yield = [](AxisValues& given) {
    std::erase_if(given, [](const auto& entry) { return is_model_axis(entry.first); });
  };
  if (yields) yield(axes);
  replace_keys(flags);
  if (!yields) return;
  for (Size& size : sizes) yield(size.axes);
}

void Spec::replace_keys(const Spec& flags) {
  if (drops_baseline(*this, flags)) settings.erase("baseline");
  for (const Key& key : spec_keys()) {
    // Sizes from the flags replace the spec's shapes, but for those that it crosses with its own sizes.
    const auto sets_it = [&](const Size& size) { return size.sets(key.name); };
    const bool is_reshaped =
        key.is_shape() && flags.has("sizes") && (sizes.empty() || std::ranges::all_of(flags.sizes, sets_it));
    if (flags.has(key.name) || flags.has(rival_of(key.name)) || is_reshaped) {
      axes.erase(key.name);
      settings.erase(key.name);
    }
  }
  if (flags.has("name")) name = flags.name;
  if (flags.has("sizes")) sizes = flags.sizes;
  axes.insert(flags.axes.begin(), flags.axes.end());
  settings.insert(flags.settings.begin(), flags.settings.end());
}

bool drops_baseline(const Spec& spec, const Spec& flags) {
  return spec.has("baseline") && flags.has("impls") && !flags.has("baseline") &&
         !contains(read_settings(flags).impls, read_settings(spec).baseline);
}

Settings resolve_settings(const Spec& spec, std::span<const std::string> plugins) {
  if (spec.has("impls")) require_known_impls(spec.settings.at("impls"), plugins);
  Settings settings = read_settings(spec);
  settings.impls = join_plugins(settings.impls, plugins);
  const auto runs = [&](std::string_view name) { return !impls_named(settings.impls, name).empty(); };
  if (spec.has("tolerance")) {
    // A spec may hold the tolerance of a plug-in that this run does not load. A flag has no such excuse.
    const Written& written = spec.settings.at("tolerance").front();
    for (const auto& entry : settings.tolerances) {
      if (runs(entry.first) || !written.where.starts_with("--")) continue;
      throw InputError(
          fmt::format("{}: {}", written.where, unknown_name("implementation", entry.first, settings.impls)));
    }
    std::erase_if(settings.tolerances, [&](const auto& entry) { return !runs(entry.first); });
  }
  if (runs(settings.baseline)) {
    settings.baseline = impls_named(settings.impls, settings.baseline).front();
    return settings;
  }
  if (spec.has("baseline")) {
    throw InputError(fmt::format("{}: {} is not among the implementations ({})",
                                 spec.settings.at("baseline").front().where, in_quotes(settings.baseline),
                                 fmt::join(settings.impls, ", ")));
  }
  settings.baseline = settings.impls.front();
  return settings;
}

}  // namespace attnbench
