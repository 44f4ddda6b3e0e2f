# find_package(attnbench), and the CPack archive.
include(CMakePackageConfigHelpers)

# attnbench::plugin: the headers alone, which is all that a plug-in needs.
add_library(attnbench_plugin_headers INTERFACE)
target_include_directories(attnbench_plugin_headers INTERFACE $<INSTALL_INTERFACE:include>)
set_target_properties(attnbench_plugin_headers PROPERTIES EXPORT_NAME plugin)
install(TARGETS attnbench_plugin_headers EXPORT attnbench)

install(DIRECTORY include/attnbench DESTINATION include)
install(FILES LICENSE DESTINATION ${ATTNBENCH_DATA_DIR})

# The exported targets depend on no other package, so their file serves as the config file.
install(EXPORT attnbench NAMESPACE attnbench:: FILE attnbench-config.cmake DESTINATION lib/cmake/attnbench)
set(version_file ${PROJECT_BINARY_DIR}/package/attnbench-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
install(FILES ${version_file} DESTINATION lib/cmake/attnbench)

set(flavour cpu)
if(ATTNBENCH_CUDA)
  set(flavour cuda${CUDAToolkit_VERSION_MAJOR})
endif()
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME attnbench-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR}-${flavour})
set(CPACK_STRIP_FILES ON)
include(CPack)
