# The AVX-VNNI and AVX-512 kernels, built for AVX2 on SIMDe, so that they are tested on machines that cannot run them.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  return()
endif()
set(sources avx_vnni.c avx512.c avx512_vnni.c avx512_bf16.c)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/engine/kernels/)
add_library(drover_emulated_avx512 STATIC ${sources})
target_compile_options(drover_emulated_avx512 PRIVATE -O1 -mavx2 -mfma -mf16c -fopenmp-simd -Wno-psabi
                       -include ${CMAKE_CURRENT_SOURCE_DIR}/avx512_on_avx2.h)
target_compile_definitions(drover_emulated_avx512 INTERFACE HAVE_EMULATED_AVX512)
target_link_libraries(drover_emulated_avx512 PRIVATE drover_kernels)
# The linter reads each source once, as the product builds it.
set_target_properties(drover_emulated_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(test_engine_kernels PRIVATE drover_emulated_avx512)
target_link_libraries(test_engine_ops PRIVATE drover_emulated_avx512)
