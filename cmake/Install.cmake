# The engine as a shared library, the man page and completion, `cmake --install`, and the .deb from `cpack`.
include(GNUInstallDirs)

get_property(engine_objects GLOBAL PROPERTY DROVER_ENGINE_OBJECTS)
set(exports ${PROJECT_BINARY_DIR}/libdrover.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: drover_*; local: *; };\n")
add_library(drover_shared SHARED ${engine_objects})
target_link_libraries(drover_shared PRIVATE drover_engine)
target_link_options(drover_shared PRIVATE -Wl,--version-script=${exports})
target_include_directories(drover_shared INTERFACE common/include engine/include)
# The soname is that of the oldest release whose programs run on this library without a rebuild.
set_target_properties(drover_shared PROPERTIES OUTPUT_NAME drover LINKER_LANGUAGE C VERSION ${PROJECT_VERSION}
                      SOVERSION 0.1)

add_executable(example_generate examples/generate.c)
target_link_libraries(example_generate PRIVATE drover_shared)

# Paths are relative to the file itself, so that it holds under any prefix.
file(RELATIVE_PATH pc_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/drover.pc.in drover.pc @ONLY)

set(manuals ${PROJECT_BINARY_DIR}/manuals)
file(MAKE_DIRECTORY ${manuals})
add_custom_command(OUTPUT ${manuals}/drover.1 ${manuals}/drover DEPENDS drover
                   COMMAND drover manual man > ${manuals}/drover.1
                   COMMAND drover manual bash > ${manuals}/drover VERBATIM)
add_custom_target(drover_manuals ALL DEPENDS ${manuals}/drover.1 ${manuals}/drover)

set(data ${CMAKE_INSTALL_DATADIR}/drover)
install(TARGETS drover drover_shared)
install(DIRECTORY common/include/drover engine/include/drover TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/drover.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${manuals}/drover.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${manuals}/drover DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(DIRECTORY configs deploy examples DESTINATION ${data} PATTERN __pycache__ EXCLUDE)
install(PROGRAMS scripts/send_to_wandb.py DESTINATION ${data})
install(DIRECTORY docs TYPE DOC)
install(FILES README.md TYPE DOC OPTIONAL)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Drover developers")
set(CPACK_PACKAGE_DESCRIPTION "A job orchestrator and a CPU engine: staged fine-tuning, benchmarks and
timing sweeps, on one machine or a cluster. Includes the engine as a C library.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# dpkg-shlibdeps cannot see these: OpenBLAS is loaded with dlopen, and the hub is reached over TLS.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libopenblas0, ca-certificates")
include(CPack)
