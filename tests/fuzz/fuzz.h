/* What the fuzz targets share. A target is NAME_fuzz.c. Its first inputs are the files in seeds/NAME/ and
 * those that a line " * Seeds: GLOB..." in its opening comment names, from the root of the tree.
 */
#ifndef DROVER_TESTS_FUZZ_FUZZ_H
#define DROVER_TESTS_FUZZ_FUZZ_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Writes a file in this process's own folder. The path lasts until the next call. */
char *fuzz_file(const char *name, const void *data, size_t size);

#endif
