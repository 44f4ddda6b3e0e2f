cmake_minimum_required(VERSION 3.25)
project(mean_of_keys LANGUAGES CXX)

find_package(attnbench REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(mean_of_keys mean_of_keys.cpp)
target_compile_features(mean_of_keys PRIVATE cxx_std_17)
target_link_libraries(mean_of_keys PRIVATE attnbench::attnbench CUDA::cudart_static)
