cmake_minimum_required(VERSION 3.22)
project(drover VERSION 0.2.0 LANGUAGES C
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
            PkgConfig::oniguruma Threads::Threads m)
target_include_directories(drover_common PUBLIC common/include)

add_subdirectory(engine)

drover_module(proto proto USES drover_messages drover_common PkgConfig::libzmq PkgConfig::libsodium)

drover_module(plan coordinator/plan USES drover_proto)
drover_module(aggregate coordinator/aggregate USES drover_proto)
drover_module(core coordinator/core USES drover_common)
drover_module(store coordinator/store USES drover_core drover_proto PkgConfig::sqlite3)
drover_module(server coordinator/server USES drover_store drover_plan drover_aggregate PkgConfig::libmicrohttpd)

drover_module(worker worker USES drover_engine drover_proto PkgConfig::hwloc)
drover_module(client client USES drover_engine drover_proto PkgConfig::yaml-0.1 PkgConfig::libcurl
            PkgConfig::liblz4 PkgConfig::libzstd snappy)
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
