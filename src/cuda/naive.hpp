#pragma once

#include <memory>

#include "bench/implementation.hpp"
#include "cuda/blas.hpp"

namespace attnbench::cuda {

// The baseline: cuBLAS GEMMs around a softmax, with the scores of all heads in memory. `blas` must outlive
// it.
std::unique_ptr<Implementation> make_naive(const Blas& blas);

}  // namespace attnbench::cuda
