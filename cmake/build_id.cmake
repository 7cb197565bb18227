# Generates the definition of `build_id`. It has a file to itself, so that an edit to another source
# recompiles nothing else.
set(build_id_source ${CMAKE_CURRENT_BINARY_DIR}/build_id.c)
file(GLOB_RECURSE hashed CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} include/* src/*)
# Build output and editors' files are not sources, and an sdist may lack them.
list(FILTER hashed EXCLUDE REGEX "/[.#]|(~|\\.(a|o|so|bak|orig|rej))$")
add_custom_command(
  OUTPUT ${build_id_source}
  COMMAND ${CMAKE_COMMAND} "-Dfiles=${hashed}" -Doutput=${build_id_source}
          -P ${CMAKE_CURRENT_LIST_DIR}/hash_sources.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${hashed} cmake/hash_sources.cmake
  VERBATIM)
