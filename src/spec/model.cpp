#include "spec/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/text.hpp"

namespace attnbench {
namespace {

namespace fs = std::filesystem;

constexpr auto kTowers = std::to_array<std::string_view>({"text", "vision", "audio", "encoder", "decoder"});
constexpr auto kModelAxes =
    std::to_array<std::string_view>({"heads", "hidden", "kv_heads", "head_dim", "v_head_dim", "scale",
                                     "causal", "window", "chunk", "softcap", "sinks", "dtype", "mla"});
constexpr std::size_t kMostLabelled = 4;

// The config of a checkpoint, of a Diffusers pipeline or of an entry of Hugging Face's cache; or the file
// itself. Empty if there is none.
fs::path config_at(fs::path path) {
  std::error_code missing;
  if (!fs::is_directory(path, missing)) return fs::exists(path, missing) ? path : fs::path();
  if (std::string revision; std::ifstream(path / "refs/main") >> revision)
    path = path / "snapshots" / revision;
  for (const char* file : {"transformer/config.json", "config.json"}) {
    if (fs::exists(path / file, missing)) return path / file;
  }
  return {};
}

std::string name_of_file(const fs::path& file) {
  if (file.filename() != "config.json") return file.stem().string();
  fs::path folder = file.parent_path();
  if (folder.filename() == "transformer") folder = folder.parent_path();
  if (folder.parent_path().filename() == "snapshots") folder = folder.parent_path().parent_path();
  const std::string name = folder.filename().string();
  return name.starts_with("models--") ? name.substr(name.rfind("--") + 2) : name;
}

}  // namespace

ModelRequest::ModelRequest(Label label) : source(to_string(label)) {
  const std::size_t colon = source.rfind(':');
  if (colon == std::string::npos || std::ranges::count(kTowers, to_lower(source.substr(colon + 1))) == 0)
    return;
  tower = to_lower(source.substr(colon + 1));
  source.resize(colon);
}

std::string ModelRequest::name() const {
  const std::string name = is_file() ? name_of_file(fs::path(source).lexically_normal()) : source;
  return printable(name.empty() ? "model" : name) + (tower.empty() ? "" : ":" + tower);
}

Label parse_model_request(std::string_view text, std::string_view folder) {
  const ModelRequest typed(intern(text));
  std::error_code missing;
  const fs::path path = fs::current_path(missing) / folder / typed.source;
  std::string source = config_at(path).string();
  if (source.empty()) {
    const bool is_path = typed.source.find('/') != std::string::npos || typed.source.ends_with(".json");
    source = is_path ? path.string() : to_lower(typed.source);
  }
  return intern(typed.tower.empty() ? source : source + ":" + typed.tower);
}

bool is_model_axis(std::string_view axis) {
  return std::ranges::count(kModelAxes, axis) > 0;
}

std::string model_title(const ModelLayers& layers) {
  return layers.tp == 1 ? layers.model : fmt::format("{} tp{}", layers.model, layers.tp);
}

std::string layers_label(const CaseOrigin& origin) {
  std::vector<std::string> items;
  const ModelLayers* before = nullptr;
  for (const ModelLayers& layers : origin.models) {
    const std::string count = layers.layers == layers.model_layers
                                  ? fmt::format("x{}", layers.layers)
                                  : fmt::format("{} x{}", layers.kind, layers.layers);
    if (before != nullptr && before->group == layers.group) {
      items.back() += " + " + count;
    } else if (items.size() == kMostLabelled) {
      items.emplace_back("...");
      break;
    } else {
      items.push_back(model_title(layers) + " " + count);
    }
    before = &layers;
  }
  items.erase(std::unique(items.begin(), items.end()), items.end());
  return fmt::format("{}", fmt::join(items, ", "));
}

}  // namespace attnbench
