# Resolves ATTNBENCH_CUDA to ON or OFF and ATTNBENCH_CUDA_ARCHS to a list, and enables the language.
# Nothing that was detected is cached, so the next configure notices a toolkit or a card that has appeared.
set(minimum_toolkit 12.8)

# Sets gpu_capabilities (such as 80;90; empty without a GPU) and driver_cuda, the newest CUDA that the driver runs.
function(attnbench_detect_gpus)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listing RESULT_VARIABLE failed ERROR_QUIET)
  set(capabilities "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${listing}")
    list(TRANSFORM capabilities REPLACE "\\." "")
    list(REMOVE_DUPLICATES capabilities)
    list(SORT capabilities COMPARE NATURAL)
  endif()
  set(gpu_capabilities "${capabilities}" PARENT_SCOPE)
  execute_process(COMMAND nvidia-smi OUTPUT_VARIABLE banner ERROR_QUIET)
  string(REGEX MATCH "CUDA( UMD)? Version *: *([0-9]+\\.[0-9]+)" _ "${banner}")
  set(driver_cuda "${CMAKE_MATCH_2}" PARENT_SCOPE)
endfunction()

# Sets nvcc and toolkit_version: to the first toolkit that is new enough, or else to the last one seen.
function(attnbench_detect_toolkit)
  if(CMAKE_CUDA_COMPILER)
    set(candidates ${CMAKE_CUDA_COMPILER})
  else()
    string(REPLACE ":" ";" candidates "$ENV{PATH}")
    list(APPEND candidates $ENV{CUDA_HOME}/bin ${ATTNBENCH_DEFAULT_CUDA_HOME}/bin)
    list(TRANSFORM candidates APPEND /nvcc)
    list(PREPEND candidates $ENV{CUDACXX})
  endif()
  foreach(candidate IN LISTS candidates)
    execute_process(COMMAND ${candidate} --version OUTPUT_VARIABLE banner ERROR_QUIET)
    if(banner MATCHES "release ([0-9]+\\.[0-9]+)")
      set(nvcc ${candidate} PARENT_SCOPE)
      set(toolkit_version ${CMAKE_MATCH_1} PARENT_SCOPE)
      if(CMAKE_MATCH_1 VERSION_GREATER_EQUAL minimum_toolkit)
        return()
      endif()
    endif()
  endforeach()
endfunction()

# Sets `problem` to why the toolkit cannot be used, or to nothing.
function(attnbench_judge_toolkit problem)
  set(${problem} "" PARENT_SCOPE)
  string(REGEX MATCH "^[0-9]+" toolkit_major "${toolkit_version}")
  if(NOT nvcc)
    set(${problem} "no CUDA Toolkit was found on PATH, in CUDA_HOME or in ${ATTNBENCH_DEFAULT_CUDA_HOME}; \
attnbench needs ${minimum_toolkit} or newer" PARENT_SCOPE)
  elseif(toolkit_version VERSION_LESS minimum_toolkit)
    set(${problem} "${nvcc} is CUDA ${toolkit_version}; attnbench needs ${minimum_toolkit} or newer" PARENT_SCOPE)
  elseif(driver_cuda AND driver_cuda VERSION_LESS toolkit_major)
    set(${problem} "the driver runs CUDA up to ${driver_cuda}, but ${nvcc} is CUDA ${toolkit_version}; \
update the driver or use an older toolkit (${minimum_toolkit} at least)" PARENT_SCOPE)
  endif()
endfunction()

# Fails the build of `target` when ptxas serialises wgmma (a C75xx message) or, without ALLOW_SPILLS, spills
# registers. ptxas's report stays beside each object, in <object>.ptxas.txt.
function(attnbench_check_ptxas target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ALLOW_SPILLS" "" "")
  set(launcher ${PROJECT_SOURCE_DIR}/cmake/check-ptxas)
  if(arg_ALLOW_SPILLS)
    list(APPEND launcher --allow-spills)
  endif()
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-v>)
  set_property(TARGET ${target} PROPERTY CUDA_COMPILER_LAUNCHER ${launcher} ${CMAKE_CUDA_COMPILER_LAUNCHER})
endfunction()

set(ATTNBENCH_DEFAULT_CUDA_HOME /usr/local/cuda CACHE PATH "Where to look for the toolkit last")
mark_as_advanced(ATTNBENCH_DEFAULT_CUDA_HOME)

if(NOT ATTNBENCH_CUDA)
  message(STATUS "attnbench: CPU-only build, because ATTNBENCH_CUDA is OFF")
  return()
endif()

attnbench_detect_gpus()
attnbench_detect_toolkit()
attnbench_judge_toolkit(problem)
if(problem AND (gpu_capabilities OR NOT ATTNBENCH_CUDA STREQUAL "AUTO"))
  message(FATAL_ERROR "Cannot build for the GPU: ${problem}. For a CPU-only build, set ATTNBENCH_CUDA=OFF.")
elseif(problem)
  message(STATUS "attnbench: CPU-only build, because there is no GPU and ${problem}")
  set(ATTNBENCH_CUDA OFF)
  return()
endif()

set(ATTNBENCH_CUDA ON)
if(NOT ATTNBENCH_CUDA_ARCHS)
  set(ATTNBENCH_CUDA_ARCHS ${gpu_capabilities})
  if(NOT gpu_capabilities)
    set(ATTNBENCH_CUDA_ARCHS 80 90)
  endif()
endif()
message(STATUS "attnbench: CUDA ${toolkit_version}, for compute capabilities ${ATTNBENCH_CUDA_ARCHS}")

set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "CUDA compiler")
set(CMAKE_CUDA_ARCHITECTURES OFF) # kernels/CMakeLists.txt writes the -gencode flags
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
# CMake 3.25 does not know CUDA_STANDARD 20, and would otherwise derive it from CXX_STANDARD.
set(CMAKE_CUDA_STANDARD_DEFAULT "")
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
