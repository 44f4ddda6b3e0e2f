#pragma once

#include <memory>

#include "bench/layer/operations.hpp"
#include "cuda/blas.hpp"

namespace attnbench::cuda {

// On the stream of `blas`, which outlives the result.
std::unique_ptr<LayerOperations> make_layer_operations(const Blas& blas);

}  // namespace attnbench::cuda
