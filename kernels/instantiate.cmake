# Turns the list in variants.cmake into one source file a kernel, so that they compile in parallel and a
# change to one rebuilds only that one, and into each family's table.

# Starts a family: kernels of <folder>/<pass>_kernel.cuh, configured by a <Pass>Config of <pass>_params.hpp.
macro(kernel_family folder pass config)
  set(family_folder ${folder})
  set(family_pass ${pass})
  set(family_config ${config})
  set(family_symbols "")
endmacro()

# One kernel: its head_dim, the name that follows "fused:", and its config's other fields.
function(kernel head_dim name)
  if(NOT build_${family_folder})
    return()
  endif()
  list(JOIN ARGN ", ." fields)
  string(MD5 digest "${fields}")
  string(SUBSTRING ${digest} 0 4 digest)
  string(MAKE_C_IDENTIFIER "${family_pass}_d${head_dim}_${name}_${digest}" symbol)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${family_folder}/${symbol}.cu)
  file(
    CONFIGURE
    OUTPUT ${source}
    CONTENT
      [[#include "@family_folder@/@family_pass@_kernel.cuh"

namespace attnbench::kernels::@family_folder@ {
struct variant_@symbol@ {
  static constexpr @family_config@ kConfig{.head_dim = @head_dim@, .@fields@};
};
CompiledKernel<@family_config@> @symbol@() {
  return compile_@family_pass@<variant_@symbol@>("@name@");
}
}
]]
    @ONLY)
  set(${family_folder}_sources ${${family_folder}_sources} ${source} PARENT_SCOPE)
  set(family_symbols ${family_symbols} ${symbol} PARENT_SCOPE)
endfunction()

function(end_kernel_family)
  set(type CompiledKernel<${family_folder}::${family_config}>)
  set(declarations "")
  set(entries "")
  foreach(symbol IN LISTS family_symbols)
    string(APPEND declarations "CompiledKernel<${family_config}> ${symbol}();\n")
    string(APPEND entries "${family_folder}::${symbol}(), ")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${family_folder}/${family_pass}_table.cpp)
  file(
    CONFIGURE
    OUTPUT ${source}
    CONTENT
      [[#include <vector>

#include "api/compiled_kernel.hpp"
#include "@family_folder@/@family_pass@_params.hpp"

namespace attnbench::kernels {
namespace @family_folder@ {
@declarations@}
template <>
std::span<const @type@> compiled_kernels() {
  static const std::vector<@type@> kernels{@entries@};
  return kernels;
}
}
]]
    @ONLY)
  set(table_sources ${table_sources} ${source} PARENT_SCOPE)
endfunction()
