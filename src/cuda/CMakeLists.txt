# The address arithmetic of the baseline, apart so that the host tests need no kernel.
attnbench_library(attnbench_gemm_plan SOURCES gemm_plan.cpp)

attnbench_library(
  attnbench_cuda
  SOURCES blas.cpp diagnosis.cpp fp8_gemm.cpp fused.cpp gpu.cpp naive.cpp nvml.cpp runtime.cpp
          ../layer/cuda_operations.cpp
  LIBRARIES attnbench_bench attnbench_gemm_plan attnbench_kernels attnbench_support_kernels attnbench_results
            attnbench_spec CUDA::cublas CUDA::cublasLt CUDA::cudart_static fmt::fmt nlohmann_json::nlohmann_json)

# CUPTI is loaded at run time, so the program runs without it. It may lie apart from the toolkit's other files.
if(TARGET CUDA::cupti)
  target_sources(attnbench_cuda PRIVATE cupti.cpp)
  target_include_directories(attnbench_cuda SYSTEM PRIVATE $<TARGET_PROPERTY:CUDA::cupti,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_options(attnbench_cuda INTERFACE LINKER:-rpath,$<TARGET_FILE_DIR:CUDA::cupti>)
else()
  target_sources(attnbench_cuda PRIVATE without_cupti.cpp)
endif()
