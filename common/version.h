/* The build writes these; see cmake/Version.cmake. */
#ifndef DROVER_COMMON_VERSION_H
#define DROVER_COMMON_VERSION_H

extern const char version_number[]; /* "0.2.0" */
extern const char version_commit[]; /* Twelve digits, or "unknown" outside a checkout. */

#endif
