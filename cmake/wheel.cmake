# What a wheel holds besides python/ferryccl. It cannot hold links, so the library has no version.
install(TARGETS ferry LIBRARY DESTINATION ferryccl/lib)
install(FILES python/ferryccl.pth DESTINATION .)
install(FILES include/ferry.h DESTINATION ferryccl/include)
install(DIRECTORY c10d DESTINATION ferryccl FILES_MATCHING PATTERN "*.cpp" PATTERN "*.hpp")
install(TARGETS ferry_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(TARGETS ferry_isolate LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/libexec/ferry)
install(TARGETS ferry_warn RUNTIME DESTINATION ferryccl/lib)

# The loader searches no such folder by itself, and the one above has the package's libferry. The
# command's places are those of an installation with a prefix, and of one with --target.
set(nccl_folder ferryccl/lib/nccl)
install(TARGETS ferry_nccl LIBRARY DESTINATION ${nccl_folder} NAMELINK_SKIP)
install(PROGRAMS $<TARGET_FILE:ferry_nccl> DESTINATION ${nccl_folder} RENAME libferry_nccl.so)
target_compile_definitions(ferry_cli PRIVATE
  LIBNCCL_PLACES="../${nccl_folder}/libnccl.so.2","../lib*/python*/*-packages/${nccl_folder}/libnccl.so.2")
