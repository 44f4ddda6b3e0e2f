# The parts of the GPU path that run on the host.
attnbench_test(doctor_tests SOURCES doctor_report_test.cpp LIBRARIES attnbench_commands)
if(ATTNBENCH_CUDA)
  attnbench_test(cuda_host_tests SOURCES band_test.cpp naive_products_test.cpp LIBRARIES attnbench_gemm_plan)
endif()
