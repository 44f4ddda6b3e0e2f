#include "sm90/launch.hpp"

#include <array>
#include <optional>

#include "geometry/fragment.hpp"
#include "geometry/swizzle.hpp"
#include "plan/card.hpp"

namespace attnbench::kernels::sm90 {
namespace {

static_assert(info_of(Dtype::kF16).codes.tma == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 &&
              info_of(Dtype::kBf16).codes.tma == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 &&
              info_of(Dtype::kE4m3).codes.tma == CU_TENSOR_MAP_DATA_TYPE_UINT8 &&
              info_of(Dtype::kF32).codes.tma == CU_TENSOR_MAP_DATA_TYPE_FLOAT32);

using Encode = decltype(&cuTensorMapEncodeTiled);

// Found at run time, so that the library loads on a machine without a driver.
Encode find_encoder() {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
             "finding cuTensorMapEncodeTiled");
  if (function == nullptr) throw std::runtime_error("the driver lacks cuTensorMapEncodeTiled");
  return reinterpret_cast<Encode>(function);
}

}  // namespace

CUtensorMap tensor_map(const TensorView& view, int box_tokens, int box_heads,
                       std::optional<int> box_columns) {
  const auto& [tensor, dtype, batch, heads, tokens, channels] = view;
  static const Encode encode = find_encoder();
  const auto size = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const auto box_size = [](int value) { return static_cast<cuuint32_t>(value); };
  // The driver checks the stride even of an axis that has one index.
  const auto stride_bytes = [&](int64_t stride, int64_t extent) {
    return size(element_bytes(view.dtype) * (extent > 1 ? stride : view.head_dim));
  };
  const std::array extents{size(channels), size(heads), size(tokens), size(batch)};
  const std::array strides{stride_bytes(tensor.head_stride, heads), stride_bytes(tensor.token_stride, tokens),
                           stride_bytes(tensor.batch_stride, batch)};
  const int slab_columns = kSlabRowBytes / static_cast<int>(element_bytes(dtype));
  const std::array box{box_size(box_columns.value_or(slab_columns)), box_size(box_heads),
                       box_size(box_tokens), box_size(1)};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap map{};
  const auto try_encode = [&] {
    return encode(&map, static_cast<CUtensorMapDataType>(info_of(view.dtype).codes.tma), extents.size(),
                  view.tensor.data, extents.data(), strides.data(), box.data(), steps.data(),
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = try_encode();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {  // this is the thread's first CUDA work
    check_cuda(cudaFree(nullptr), "starting CUDA on this thread");
    status = try_encode();
  }
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled refused a tensor, with error " + std::to_string(status));
  }
  return map;
}

CUtensorMap map_of_warps(const TensorView& view, int pack) {
  return tensor_map(view, ceil_div(kWarpRows, pack), smaller(pack, kWarpRows));
}

BoundedKeysSpace::BoundedKeysSpace(const Problem& problem, WorkspaceLayout& layout)
    : offset_(layout.add<BoundedKeys>(pattern_of(problem).segments.bounds.any() ? problem.batch : 0)) {}

const BoundedKeys* BoundedKeysSpace::build(const Problem& problem, const CUtensorMap& k, const CUtensorMap& v,
                                           std::byte* workspace, cudaStream_t stream) const {
  const KeyBounds bounds = pattern_of(problem).segments.bounds;
  if (!bounds.any()) return nullptr;
  const BoundKeysParams params{{k, v},
                               {problem.k.tensor, problem.v.tensor},
                               bounds,
                               static_cast<int>(problem.seq_kv),
                               at_offset<BoundedKeys>(workspace, offset_)};
  launch({bound_keys_entry(), static_cast<int>(problem.batch), std::size(params.whole)}, &params, stream);
  return params.entries;
}

}  // namespace attnbench::kernels::sm90
