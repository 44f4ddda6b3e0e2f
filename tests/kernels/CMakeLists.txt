# The kernels' index maths is header-only, so these need no CUDA.
attnbench_test(
  geometry_tests
  SOURCES band_test.cpp cap_polynomial_test.cpp divisor_test.cpp dropout_test.cpp fragment_test.cpp
          layout_test.cpp pattern_test.cpp random_mask.cpp serving_schedule_test.cpp tile_schedule_test.cpp
          value_order_test.cpp)

# Planning needs the compiled kernels' table, but no GPU.
if(TARGET attnbench_sm80_kernels)
  attnbench_test(dispatch_tests SOURCES dispatch_test.cpp serving_dispatch_test.cpp LIBRARIES attnbench_fused)
endif()
