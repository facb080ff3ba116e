# The C form of proto/schemas/*.proto, included as "proto/schemas/NAME.pb-c.h".
set(out ${PROJECT_BINARY_DIR}/generated/messages)
file(MAKE_DIRECTORY ${out})
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} proto/schemas/*.proto)
list(TRANSFORM protos REPLACE "(.+)\\.proto$" "${out}/\\1.pb-c.c" OUTPUT_VARIABLE message_sources)
list(TRANSFORM protos REPLACE "(.+)\\.proto$" "${out}/\\1.pb-c.h" OUTPUT_VARIABLE message_headers)
add_custom_command(OUTPUT ${message_sources} ${message_headers} DEPENDS ${protos}
                   COMMAND ${PROTOC_C} --c_out=${out} ${protos} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
add_library(drover_messages STATIC ${message_sources})
target_include_directories(drover_messages SYSTEM PUBLIC ${out})
target_link_libraries(drover_messages PUBLIC PkgConfig::libprotobuf-c)

# All that a linter needs before it can read the sources.
add_custom_target(generated DEPENDS drover_messages)

# The commit is looked up at every build, not only when configuring.
set(version_source ${PROJECT_BINARY_DIR}/generated/version.c)
add_custom_target(drover_find_commit BYPRODUCTS ${version_source}
                  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
                          -DOUTPUT=${version_source} -P ${PROJECT_SOURCE_DIR}/cmake/Version.cmake VERBATIM)
add_library(drover_version STATIC ${version_source})
add_dependencies(drover_version drover_find_commit)
