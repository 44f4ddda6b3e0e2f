#include "cuda/gemm_plan.hpp"

#include <algorithm>

namespace attnbench::cuda {
namespace {

constexpr size_t kPointerAlignmentBytes = 16;

std::array<Matrices*, 3> operands_of(Product& product) {
  return {&product.left, &product.right, &product.out};
}

// Folds each axis into the next one inward wherever all three operands step evenly across both.
void merge_axes(Product& product) {
  HeadAxes& extents = product.extents;
  for (size_t outer = 0; outer + 1 < extents.size(); ++outer) {
    const size_t inner = outer + 1;
    if (extents[inner] == 1) {
      for (Matrices* matrices : operands_of(product)) matrices->strides[inner] = matrices->strides[outer];
    } else if (!std::ranges::all_of(operands_of(product), [&](const Matrices* matrices) {
                 return matrices->strides[outer] == matrices->strides[inner] * extents[inner];
               })) {
      continue;
    }
    extents[inner] *= extents[outer];
    extents[outer] = 1;
  }
}

int64_t count_of(const HeadAxes& extents) {
  return extents[0] * extents[1] * extents[2];
}

// The matrices' addresses, last axis fastest.
std::vector<void*> addresses_of(const Matrices& matrices, const HeadAxes& extents, size_t element_bytes) {
  std::vector<void*> addresses;
  addresses.reserve(static_cast<size_t>(count_of(extents)));
  for (int64_t index = 0; index < count_of(extents); ++index) {
    const int64_t offset = index / (extents[1] * extents[2]) * matrices.strides[0] +
                           index / extents[2] % extents[1] * matrices.strides[1] +
                           index % extents[2] * matrices.strides[2];
    addresses.push_back(static_cast<std::byte*>(matrices.data) + static_cast<size_t>(offset) * element_bytes);
  }
  return addresses;
}

// A row-major matrix read as column-major is its transpose, and outT = rightT * leftT.
GemmCall column_major(const Product& product, size_t axis) {
  const auto operand = [axis](const Matrices& matrices) {
    return GemmOperand{matrices.data, matrices.row_stride, matrices.strides[axis], matrices.transposed};
  };
  return {.a = operand(product.right),
          .b = operand(product.left),
          .c = operand(product.out),
          .m = product.columns,
          .n = product.rows,
          .k = product.depth,
          .count = product.extents[axis],
          .alpha = product.scale,
          .pointers = {}};
}

std::vector<void*> pointer_arrays(const Product& product, const HeadAxes& extents, size_t element_bytes) {
  std::vector<void*> pointers;
  for (const Matrices* matrices : {&product.right, &product.left, &product.out}) {
    const std::vector<void*> addresses = addresses_of(*matrices, extents, element_bytes);
    pointers.insert(pointers.end(), addresses.begin(), addresses.end());
  }
  return pointers;
}

std::vector<GemmCall> strided_calls(const Product& product, size_t axis, size_t element_bytes) {
  HeadAxes others = product.extents;
  others[axis] = 1;
  const std::vector<void*> starts = pointer_arrays(product, others, element_bytes);
  std::vector<GemmCall> calls(starts.size() / 3, column_major(product, axis));
  for (size_t index = 0; index < calls.size(); ++index) {
    calls[index].a.data = starts[index];
    calls[index].b.data = starts[calls.size() + index];
    calls[index].c.data = starts[2 * calls.size() + index];
  }
  return calls;
}

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kPointerAlignmentBytes == 0;
}

}  // namespace

std::vector<GemmCall> plan_gemms(const Product& product, size_t element_bytes) {
  Product merged = product;
  merge_axes(merged);
  const auto longest = static_cast<size_t>(std::ranges::max_element(merged.extents) - merged.extents.begin());
  GemmCall call = column_major(merged, longest);
  if (call.count == count_of(merged.extents)) return {call};

  call.count = count_of(merged.extents);
  call.pointers = pointer_arrays(merged, merged.extents, element_bytes);
  if (std::ranges::all_of(call.pointers, is_aligned)) return {call};
  return strided_calls(merged, longest, element_bytes);
}

}  // namespace attnbench::cuda
