cmake_minimum_required(VERSION 3.22)
project(drover VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Tunes and tests small language models on the CPU machines you have")

option(DROVER_TESTS "Build the tests" OFF)
option(DROVER_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(DROVER_WERROR "Treat warnings as errors" OFF)
set(DROVER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Modules.cmake)
include(cmake/Generated.cmake)

# Each module, and all that it may use.
drover_module(common common USES drover_version PkgConfig::jansson PkgConfig::libcrypto PkgConfig::libutf8proc
            Threads::Threads m)
target_include_directories(drover_common PUBLIC common/include)

add_library(drover_api INTERFACE)
target_include_directories(drover_api INTERFACE engine/include)
target_link_libraries(drover_api INTERFACE drover_common ${CMAKE_DL_LIBS})
add_subdirectory(engine/kernels)
drover_module(tensor engine/tensor USES drover_kernels)
drover_module(ops engine/ops USES drover_tensor)
drover_module(nets engine/nets USES drover_ops)
# Its loops over channels are plain C, for the compiler to vectorise.
target_compile_options(drover_nets PRIVATE -O3 -fopenmp-simd -fno-trapping-math)
drover_module(formats engine/formats USES drover_kernels PkgConfig::libzip PkgConfig::zlib)
drover_module(text engine/text USES drover_api PkgConfig::oniguruma)
drover_module(models engine/models USES drover_ops drover_formats)
drover_module(lora engine/lora USES drover_models PkgConfig::oniguruma)
drover_module(train engine/train USES drover_lora)
drover_module(eval engine/eval USES drover_models)
add_library(drover_engine INTERFACE)
target_link_libraries(drover_engine INTERFACE drover_train drover_eval drover_nets drover_text)

drover_module(proto proto USES drover_messages drover_common PkgConfig::libzmq PkgConfig::libsodium)

drover_module(plan coordinator/plan USES drover_proto)
drover_module(aggregate coordinator/aggregate USES drover_proto)
drover_module(core coordinator/core USES drover_common)
drover_module(store coordinator/store USES drover_core drover_proto PkgConfig::sqlite3)
drover_module(server coordinator/server USES drover_store drover_plan drover_aggregate PkgConfig::libmicrohttpd)

drover_module(worker worker USES drover_engine drover_proto)
drover_module(client client USES drover_engine drover_proto PkgConfig::yaml-0.1 PkgConfig::libcurl
            PkgConfig::libzstd snappy)
drover_module(cli cli EXCEPT cli/main.c USES drover_client drover_worker drover_server)

add_executable(drover cli/main.c)
target_link_libraries(drover PRIVATE drover_cli)

include(cmake/Install.cmake)
add_subdirectory(scripts/benchmarks)
if(DROVER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DROVER_FUZZ OR DROVER_TESTS)
  add_subdirectory(tests/fuzz)
endif()
