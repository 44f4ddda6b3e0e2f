cmake_minimum_required(VERSION 3.25)
project(mine LANGUAGES CXX)

find_package(attnbench REQUIRED)

add_library(mine MODULE mine.cpp)
target_compile_features(mine PRIVATE cxx_std_20)
target_link_libraries(mine PRIVATE attnbench::plugin)
