drover_room(kernels engine/kernels USES drover_api)
target_compile_options(drover_kernels PRIVATE -O3)
