# Real code for each architecture asked for, and PTX of the newest for cards newer still.
function(gencode_flags out)
  set(archs ${ARGN})
  list(SORT archs COMPARE NATURAL)
  list(GET archs -1 newest)
  list(TRANSFORM archs REPLACE "^(.+)$" "-gencode=arch=compute_\\1,code=sm_\\1")
  set(${out} ${archs} -gencode=arch=compute_${newest},code=compute_${newest} PARENT_SCOPE)
endfunction()

function(compile_for target)
  set(compress --compress-mode=size -Xfatbin=-compress-all) # to a fifth of the size
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${ARGN};${compress}>")
endfunction()

gencode_flags(every_arch ${ATTNBENCH_CUDA_ARCHS})

attnbench_library(
  attnbench_support_kernels
  SOURCES harness/elementwise.cu harness/padding.cu harness/softmax.cu harness/hold.cu harness/reference.cu harness/tensor_ops.cu
  LIBRARIES CUDA::cudart_static)
compile_for(attnbench_support_kernels ${every_arch})
attnbench_check_ptxas(attnbench_support_kernels)

set(portable_archs ${ATTNBENCH_CUDA_ARCHS})
list(FILTER portable_archs EXCLUDE REGEX "^7[0-9]$")
if(portable_archs)
  set(build_sm80 TRUE)
endif()
if(90 IN_LIST ATTNBENCH_CUDA_ARCHS)
  set(build_sm90 TRUE)
  set(build_mla TRUE)
  set(build_fp8 TRUE)
endif()
include(instantiate.cmake)
include(variants.cmake)
if(ATTNBENCH_VARIANTS)
  message(STATUS "attnbench: only the fused kernels that match ATTNBENCH_VARIANTS=${ATTNBENCH_VARIANTS}")
endif()

# All but the C entry points, so that tests can plan for cards that are not there.
attnbench_library(
  attnbench_fused
  SOURCES plan/backward.cpp
          plan/card.cpp
          api/dispatch.cpp
          api/arguments.cpp
          plan/tile_counters.cu
          plan/tile_time.cpp
          plan/tiling.cpp
          common/gradient_rows.cu
          common/merge_splits.cu
          common/row_index.cu
          fp8/forward_plan.cpp
          serving/merge.cu
          serving/pass.cpp
          sm80/backward_plan.cpp
          sm80/forward_plan.cpp
          sm80/serving_plan.cpp
          sm90/backward_plan.cpp
          sm90/forward_choice.cpp
          sm90/forward_plan.cpp
          sm90/launch.cu
          sm90/serving_plan.cpp
          ${table_sources}
  LIBRARIES CUDA::cudart_static)
compile_for(attnbench_fused ${every_arch})
attnbench_check_ptxas(attnbench_fused)

attnbench_public_library(attnbench_kernels SOURCES api/attention.cpp LIBRARIES attnbench_fused)

if(sm80_sources)
  gencode_flags(portable ${portable_archs})
  attnbench_library(attnbench_sm80_kernels SOURCES ${sm80_sources} LIBRARIES CUDA::cudart_static)
  compile_for(attnbench_sm80_kernels ${portable})
  # One tile shape serves every card, and another card's register allocation is no reason to fail its build.
  attnbench_check_ptxas(attnbench_sm80_kernels ALLOW_SPILLS)
  target_link_libraries(attnbench_fused PUBLIC attnbench_sm80_kernels)
endif()

attnbench_library(
  attnbench_sm90_kernels
  SOURCES fp8/prepare.cu sm90/bounded_keys.cu ${sm90_sources} ${mla_sources} ${fp8_sources}
  LIBRARIES CUDA::cudart_static)
compile_for(attnbench_sm90_kernels -gencode=arch=compute_90a,code=sm_90a)
attnbench_check_ptxas(attnbench_sm90_kernels)
target_link_libraries(attnbench_fused PUBLIC attnbench_sm90_kernels)
