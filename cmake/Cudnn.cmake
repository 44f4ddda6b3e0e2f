# Resolves ATTNBENCH_CUDNN to ON or OFF. When ON, the target attnbench_cudnn_sdk gives cuDNN, cudnn-frontend's
# headers and NVRTC.
set(frontend_version 1.23.0)
set(frontend_sha256 7bdae232a3071501012611fab14aae34dd16983205e56d3c1641317910fdd385)

# NVIDIA ships the headers in a wheel. They are the same in each of its wheels, so any platform's will do.
function(attnbench_fetch_cudnn_frontend destination)
  file(WRITE ${destination}/requirements.txt
       "nvidia-cudnn-frontend==${frontend_version} --hash=sha256:${frontend_sha256}\n")
  foreach(python IN ITEMS python3 /usr/bin/python3) # a virtual environment may have no pip
    # An isolated `pip install` hides pip itself through these two variables.
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE ${python} -m pip download
              --no-deps --retries 1 --timeout 10 --only-binary :all: --python-version 3.11
              --platform manylinux_2_28_x86_64 --dest ${destination} -r ${destination}/requirements.txt
      RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(NOT failed)
      file(GLOB wheel ${destination}/*.whl)
      file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${destination} PATTERNS include)
      return()
    endif()
  endforeach()
endfunction()

# Sets `problem` to what is missing, or to nothing.
function(attnbench_find_cudnn problem)
  set(${problem} "" PARENT_SCOPE)
  set(hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} $ENV{CUDNN_PATH} ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_BIN_DIR}/..)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${hints} PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${hints} PATH_SUFFIXES lib64 lib)
  if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
    set(${problem} "cuDNN 9 was not found (set CUDNN_ROOT)" PARENT_SCOPE)
    return()
  elseif(NOT TARGET CUDA::nvrtc)
    set(${problem} "the toolkit has no NVRTC" PARENT_SCOPE)
    return()
  endif()
  set(fetched ${PROJECT_BINARY_DIR}/_deps/cudnn-frontend-${frontend_version})
  if(NOT CUDNN_FRONTEND_INCLUDE_DIR AND NOT EXISTS ${fetched}/include/cudnn_frontend.h)
    attnbench_fetch_cudnn_frontend(${fetched})
  endif()
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${fetched}/include)
  if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
    set(${problem} "cudnn-frontend ${frontend_version} could not be downloaded (set CUDNN_FRONTEND_INCLUDE_DIR)"
        PARENT_SCOPE)
  endif()
endfunction()

if(NOT ATTNBENCH_CUDA OR NOT ATTNBENCH_CUDNN)
  set(ATTNBENCH_CUDNN OFF)
  return()
endif()

attnbench_find_cudnn(problem)
if(problem AND NOT ATTNBENCH_CUDNN STREQUAL "AUTO")
  message(FATAL_ERROR "Cannot build the cudnn implementation: ${problem}.")
elseif(problem)
  message(STATUS "attnbench: building without the cudnn implementation, because ${problem}")
  set(ATTNBENCH_CUDNN OFF)
  return()
endif()

set(ATTNBENCH_CUDNN ON)
add_library(attnbench_cudnn_sdk INTERFACE)
target_include_directories(attnbench_cudnn_sdk SYSTEM INTERFACE ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(attnbench_cudnn_sdk INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(attnbench_cudnn_sdk INTERFACE ${CUDNN_LIBRARY} CUDA::nvrtc CUDA::cudart_static)
