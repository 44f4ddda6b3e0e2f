#include "cpu/rows.hpp"

#include <Eigen/Core>
#include <algorithm>

namespace attnbench::cpu {
namespace {

// Calls `use` with a typed pointer to the row.
template <typename Use>
void with_row(const TensorView& view, const RowIndex& row, Use use) {
  void* address = row_address(view, row);
  if (view.dtype == ATTNBENCH_F16) {
    use(static_cast<Eigen::half*>(address));
  } else if (view.dtype == ATTNBENCH_BF16) {
    use(static_cast<Eigen::bfloat16*>(address));
  } else {
    use(static_cast<float*>(address));
  }
}

}  // namespace

void read_row(const TensorView& view, const RowIndex& row, float* values) {
  with_row(view, row, [&]<typename Element>(const Element* elements) {
    std::transform(elements, elements + view.head_dim, values,
                   [](Element element) { return static_cast<float>(element); });
  });
}

void write_row(const TensorView& view, const RowIndex& row, const float* values) {
  with_row(view, row, [&]<typename Element>(Element* elements) {
    std::transform(values, values + view.head_dim, elements, [](float value) { return Element(value); });
  });
}

}  // namespace attnbench::cpu
