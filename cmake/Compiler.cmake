set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions guard invariants, and stay on in a release. Only the kernels gain from -O3, and ask for it.
string(REPLACE "-O3 -DNDEBUG" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

add_compile_definitions(_GNU_SOURCE)
# A fused multiply-add that the source did not ask for would change results from one CPU to the next.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition
                    -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes)
add_link_options(-Wl,--as-needed)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # Cutting text to fit is what snprintf is used for here.
  add_compile_options(-Wno-format-truncation)
endif()
if(DROVER_WERROR)
  add_compile_options(-Werror)
endif()
if(DROVER_SANITIZE)
  add_compile_options(-fsanitize=${DROVER_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${DROVER_SANITIZE})
  add_compile_definitions(DROVER_SANITIZED)
  # Clang reports each loop that its sanitizers keep it from vectorising.
  add_compile_options($<$<C_COMPILER_ID:Clang>:-Wno-pass-failed> $<$<C_COMPILER_ID:Clang>:-Wno-unknown-attributes>)
endif()
