if(NOT ATTNBENCH_CUDA)
  return()
endif()

attnbench_test(
  gpu_tests GPU
  SOURCES device_test.cpp harness_test.cpp implementations_test.cpp kernel_api_test.cpp key_lengths_test.cpp
          fp8_test.cpp
          serving_test.cpp
  LIBRARIES attnbench_bench attnbench_cpu attnbench_cuda attnbench_base
  DEPENDS attnbench_cli attnbench_test_misbehaving attnbench_worker_host)
if(ATTNBENCH_CUDNN)
  add_dependencies(gpu_tests attnbench_cudnn)
endif()

# What scripts/validate_harness.py measures with.
add_executable(plain_loop plain_loop.cpp)
target_link_libraries(plain_loop PRIVATE attnbench_bench attnbench_cuda)
attnbench_place(plain_loop ${ATTNBENCH_TEST_DIR})
install(TARGETS plain_loop DESTINATION ${ATTNBENCH_TEST_DIR} COMPONENT gpu-tests EXCLUDE_FROM_ALL OPTIONAL)
