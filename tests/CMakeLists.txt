pkg_check_modules(check REQUIRED QUIET IMPORTED_TARGET check)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(drover_test_support STATIC ${support_sources})
drover_export_folder(drover_test_support tests)
target_link_libraries(drover_test_support PUBLIC drover_common PkgConfig::check)
target_compile_definitions(drover_test_support PUBLIC TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
# support/fault.c stands between the code under test and these.
foreach(symbol malloc calloc realloc strdup strndup aligned_alloc posix_memalign write pwrite fsync rename)
  target_link_options(drover_test_support PUBLIC -Wl,--wrap=${symbol} -Wl,--undefined=__wrap_${symbol})
endforeach()

# A folder that has a *_test.c is one program, made of all its sources: engine/ops becomes test_engine_ops.
# It links the module of the same name, or else all of them.
file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.c)
list(TRANSFORM folders REPLACE "/[^/]+$" "")
list(REMOVE_DUPLICATES folders)
foreach(folder ${folders})
  string(REPLACE "/" "_" program test_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(${program} ${sources})
  if(folder MATCHES "^(common|proto|worker|engine|client)(/|$)")
    set(module drover_${CMAKE_MATCH_1})
  elseif(folder MATCHES "^coordinator/")
    set(module drover_server)
  else()
    set(module drover_cli)
  endif()
  target_link_libraries(${program} PRIVATE drover_test_support ${module})
  add_test(NAME ${program} COMMAND ${program})
endforeach()
add_subdirectory(engine/kernels/emulated)

include(simulator/planted.cmake)

# What scripts/test-aarch64.sh cross-builds, for this machine.
add_executable(kernel_digests EXCLUDE_FROM_ALL engine/kernels/cross/main.c engine/kernels/digests.c)
drover_export_folder(kernel_digests tests)
target_link_libraries(kernel_digests PRIVATE drover_kernels)

# tests/integration/released.py builds it against the release's headers. This gives the linter its command.
add_executable(released_program EXCLUDE_FROM_ALL fixtures/released/program.c)
target_link_libraries(released_program PRIVATE drover_engine)
