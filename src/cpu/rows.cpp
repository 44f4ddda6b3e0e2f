#include "cpu/rows.hpp"

#include <Eigen/Core>
#include <algorithm>

#include "cpu/e4m3.hpp"

namespace attnbench::cpu {
namespace {

// Calls `use` with a typed pointer to the row.
template <typename Use>
void with_row(const TensorView& view, const RowId& row, Use use) {
  void* address = row_address(view, row);
  switch (view.dtype) {
    case Dtype::kF16:
      return use(static_cast<Eigen::half*>(address));
    case Dtype::kBf16:
      return use(static_cast<Eigen::bfloat16*>(address));
    case Dtype::kF32:
    case Dtype::kTf32:
      return use(static_cast<float*>(address));
    case Dtype::kE4m3:
      return use(static_cast<E4m3*>(address));
  }
}

}  // namespace

void read_row(const TensorView& view, const RowId& row, float* values) {
  with_row(view, row, [&]<typename Element>(const Element* elements) {
    std::transform(elements, elements + view.head_dim, values,
                   [](Element element) { return static_cast<float>(element); });
  });
}

void read_row(const StoredRows& rows, const RowId& row, float* values) {
  read_row(rows.view, rows.place(row), values);
  if (rows.scales.data == nullptr) return;
  const float scale = rows.scale(row);
  std::transform(values, values + rows.view.head_dim, values, [scale](float value) { return value * scale; });
}

void write_row(const TensorView& view, const RowId& row, const float* values) {
  with_row(view, row, [&]<typename Element>(Element* elements) {
    std::transform(values, values + view.head_dim, elements, [](float value) { return Element(value); });
  });
}

}  // namespace attnbench::cpu
