# scripts/packages/build.txt names the system packages that provide these.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(package hwloc jansson libcrypto libcurl liblz4 libmicrohttpd libprotobuf-c libsodium libutf8proc libzip
                libzmq libzstd oniguruma openblas sqlite3 yaml-0.1 zlib)
  pkg_check_modules(${package} REQUIRED QUIET IMPORTED_TARGET ${package})
endforeach()
find_program(PROTOC_C protoc-c REQUIRED)
