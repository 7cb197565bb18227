# A script: writes to `output` a C file whose `build_id` follows from the names and contents of `files`.
execute_process(COMMAND ${CMAKE_COMMAND} -E sha256sum ${files} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(SHA256 hash "${listing}")
string(SUBSTRING ${hash} 0 8 hash)
file(WRITE ${output} "#include \"base/build_id.h\"\n\nconst uint32_t build_id = 0x${hash};\n")
