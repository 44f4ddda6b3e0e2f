# Each library comes from the system if it is there, and otherwise from a pinned release, fetched into the
# build tree. -DCMAKE_DISABLE_FIND_PACKAGE_<name>=ON forces the fetch.
include(FetchContent)

# Makes `name` available at `version` or newer. HEADERS is for a header-only library: its own CMake project is
# skipped, and that folder of the archive becomes the library TARGET.
function(attnbench_dependency name version)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "URL;SHA256;TARGET;HEADERS" "")
  find_package(${name} ${version} CONFIG QUIET)
  if(${name}_FOUND)
    return()
  endif()

  message(STATUS "attnbench: ${name} is not installed, so the build uses its own copy of ${version}")
  set(source URL ${arg_URL} URL_HASH SHA256=${arg_SHA256} DOWNLOAD_EXTRACT_TIMESTAMP OFF)
  FetchContent_Declare(${name} ${source} SOURCE_SUBDIR not-added-yet)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source_dir BINARY_DIR binary_dir)
  if(arg_HEADERS)
    add_library(${arg_TARGET} INTERFACE IMPORTED)
    target_include_directories(${arg_TARGET} INTERFACE ${source_dir}/${arg_HEADERS})
  else()
    set(BUILD_SHARED_LIBS OFF)
    set(CMAKE_POLICY_VERSION_MINIMUM 3.5) # CMake 4 refuses the older projects otherwise
    set(CMAKE_POLICY_DEFAULT_CMP0063 NEW) # hidden visibility in static libraries too
    set(CMAKE_WARN_DEPRECATED OFF)
    string(APPEND CMAKE_CXX_FLAGS " -w -include cstdint") # yaml-cpp omits that include, which GCC 15 notices
    # EXCLUDE_FROM_ALL also keeps the library's own install rules out of ours.
    add_subdirectory(${source_dir} ${binary_dir} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endfunction()

# Copies a system's shared library into the installed tree, which then runs on machines without it.
function(attnbench_bundle target)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    install(IMPORTED_RUNTIME_ARTIFACTS ${target} LIBRARY DESTINATION ${ATTNBENCH_PRIVATE_LIB_DIR})
  endif()
endfunction()

attnbench_dependency(
  fmt 9.1.0
  URL https://github.com/fmtlib/fmt/archive/refs/tags/9.1.0.tar.gz
  SHA256 5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)
attnbench_bundle(fmt::fmt)

set(YAML_CPP_BUILD_TESTS OFF CACHE INTERNAL "") # they would bring a second GoogleTest
attnbench_dependency(
  yaml-cpp 0.7.0
  URL https://github.com/jbeder/yaml-cpp/archive/refs/tags/yaml-cpp-0.7.0.tar.gz
  SHA256 43e6a9fcb146ad871515f0d0873947e5d497a1c9c60c58cb102a97b47208b7c3)
if(TARGET yaml-cpp::yaml-cpp)
  attnbench_bundle(yaml-cpp::yaml-cpp)
else() # an installed 0.7 has no namespace
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
  attnbench_bundle(yaml-cpp)
endif()

attnbench_dependency(
  nlohmann_json 3.11.2
  URL https://github.com/nlohmann/json/releases/download/v3.11.2/json.tar.xz
  SHA256 8c4b26bf4b422252e13f332bc5e388ec0ab5c3443d24399acb675e68278d341f
  TARGET nlohmann_json::nlohmann_json HEADERS include)

attnbench_dependency(
  CLI11 2.1.2
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.1.2.tar.gz
  SHA256 26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb
  TARGET CLI11::CLI11 HEADERS include)

attnbench_dependency(
  Eigen3 3.4.0
  URL https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
  SHA256 8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72
  TARGET Eigen3::Eigen HEADERS .)

if(ATTNBENCH_TESTS)
  # Debian packages GoogleMock apart, and GoogleTest without it is no use.
  find_path(GMOCK_INCLUDE_DIR gmock/gmock.h)
  if(NOT GMOCK_INCLUDE_DIR)
    set(CMAKE_DISABLE_FIND_PACKAGE_GTest ON)
  endif()
  attnbench_dependency(
    GTest 1.12.1
    URL https://github.com/google/googletest/archive/refs/tags/release-1.12.1.tar.gz
    SHA256 81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
endif()
