// The sizes of the transformer layer that `scope: layer` puts around the attention.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace attnbench {

struct Case;

// The layer's tensors. Those that start with kD are gradients.
enum class LayerSlot : std::uint8_t {
  // Inputs. A weight is [outputs, inputs].
  kX,
  kGain1,
  kWQkv,
  kWOut,
  kGain2,
  kWUp,
  kWDown,
  kDY,
  // The forward pass.
  kO,
  kNormed1,
  kInverseRms1,
  kQkv,
  kH,  // X plus the projected attention
  kNormed2,
  kInverseRms2,
  kUp,
  kActivated,
  kY,
  // The backward pass.
  kDWDown,
  kDUp,
  kDWUp,
  kDH,
  kDGain2,
  kDWOut,
  kDO,
  kDQkv,
  kDWQkv,
  kDX,
  kDGain1,

  kCount
};

// A dense, row-major matrix.
struct LayerTensor {
  LayerSlot slot;
  std::string_view name;
  std::int64_t rows;
  std::int64_t columns;

  bool is_input() const { return slot <= LayerSlot::kDY; }
  // Whatever the case's dtype is.
  bool is_f32() const { return slot == LayerSlot::kInverseRms1 || slot == LayerSlot::kInverseRms2; }
};

struct LayerShape {
  std::int64_t tokens = 0;  // of the whole batch
  std::int64_t hidden = 0;
  std::int64_t qkv_width = 0;
  std::int64_t element_bytes = 0;
  bool training = false;

  std::int64_t mlp_width() const { return 4 * hidden; }
  // The elements of the four projections' weights.
  std::int64_t weight_count() const { return hidden * (qkv_width + hidden + 2 * mlp_width()); }

  // Those that have memory of their own. O is the first output, and the rest follow as they are computed.
  // Inference saves nothing: it has no kNormed2, kInverseRms2 or kActivated, and overwrites their elders.
  std::vector<LayerTensor> tensors() const;
  std::size_t bytes_of(const LayerTensor& tensor) const;
  std::size_t input_bytes() const;
  std::size_t output_bytes() const;
};

LayerShape layer_shape(const Case& c);

// Throws InputError unless a layer can be built around the case's attention.
void validate_layer(const Case& c);

// The GEMMs outside the attention, for the case's pass.
double layer_gemm_flops(const Case& c);

// A sample is one sequence.
double samples_per_second(const Case& c, double ms);

}  // namespace attnbench
