# The GPU path's arithmetic, which runs on the host.
if(ATTNBENCH_CUDA)
  attnbench_test(cuda_host_tests SOURCES band_test.cpp naive_products_test.cpp LIBRARIES attnbench_gemm_plan)
endif()
