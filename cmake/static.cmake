# libferry.a. Hidden names are still global in an archive, and would clash with a program's own, so
# it holds one object in which they are local.
set(one_object ${CMAKE_CURRENT_BINARY_DIR}/ferry.o)
add_custom_command(
  OUTPUT ${one_object}
  COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:ferry_internal> -o ${one_object}.whole
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${one_object}.whole ${one_object}
  BYPRODUCTS ${one_object}.whole
  DEPENDS ferry_internal
  VERBATIM)
add_library(ferry_static STATIC ${one_object})
set_target_properties(ferry_static PROPERTIES OUTPUT_NAME ferry LINKER_LANGUAGE C)
target_link_libraries(ferry_static INTERFACE ${system_libraries})
