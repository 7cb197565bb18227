# What a wheel holds besides python/ferryccl. It cannot hold links, so the library has no version.
install(TARGETS ferry LIBRARY DESTINATION ferryccl/lib)
install(FILES python/ferryccl.pth DESTINATION .)
install(FILES include/ferry.h DESTINATION ferryccl/include)
install(DIRECTORY c10d DESTINATION ferryccl FILES_MATCHING PATTERN "*.cpp" PATTERN "*.hpp")
install(TARGETS ferry_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(TARGETS ferry_isolate LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/libexec/ferry)
install(TARGETS ferry_warn RUNTIME DESTINATION ferryccl/lib)
