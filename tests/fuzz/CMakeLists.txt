# NAME_fuzz.c becomes the libFuzzer program fuzz_NAME, which may use any module. scripts/fuzz.sh runs them.
add_library(drover_fuzz_support STATIC fuzz.c)
drover_export_folder(drover_fuzz_support tests)
target_link_libraries(drover_fuzz_support PUBLIC drover_common)
target_compile_definitions(drover_fuzz_support PUBLIC TEST_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzz.c)
if(NOT DROVER_FUZZ)
  # Without libFuzzer they are only compiled, so that they cannot fall behind the code.
  add_library(drover_fuzz_targets OBJECT ${targets})
  target_link_libraries(drover_fuzz_targets PRIVATE drover_fuzz_support drover_cli)
  return()
endif()
foreach(source ${targets})
  string(REGEX REPLACE "(.+)_fuzz\\.c$" "fuzz_\\1" program ${source})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE drover_fuzz_support drover_cli)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
endforeach()
