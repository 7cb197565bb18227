# What `cmake --install` gives. Its files find each other by relative paths, so the tree may move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The soname has the oldest version whose programs still run, so it stays while the ABI only grows.
set_target_properties(ferry PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.1)
write_basic_package_version_file(ferry-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS ferry ferry_static EXPORT ferry-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/ferry.h TYPE INCLUDE)

# The command looks for its preload library from its own folder.
install(TARGETS ferry_command)
cmake_path(SET preload_folder NORMALIZE ${CMAKE_INSTALL_BINDIR}/../libexec/ferry)
install(TARGETS ferry_isolate LIBRARY DESTINATION ${preload_folder})

# In a folder of its own, where the loader cannot take it for NVIDIA's library.
install(TARGETS ferry_nccl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry NAMELINK_SKIP)
install(FILES $<TARGET_FILE_DIR:ferry_nccl>/libferry_nccl.so
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
           OUTPUT_VARIABLE libraries_from_command)
target_compile_definitions(ferry_cli PRIVATE
  LIBNCCL_PLACES="${libraries_from_command}/ferry/libnccl.so.2")

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)
install(EXPORT ferry-targets NAMESPACE ferry:: DESTINATION ${package_folder})
install(FILES cmake/ferry-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/ferry-config-version.cmake
        DESTINATION ${package_folder})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
           OUTPUT_VARIABLE headers_from_libraries)
configure_file(cmake/ferry.pc.in ferry.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ferry.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
