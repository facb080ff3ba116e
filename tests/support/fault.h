/* Makes the Nth allocation or the Nth write fail, once. It reaches our own code, not the libraries'.
 *
 *     for (size_t n = 0; ; n++) {
 *         fault_arm(FAULT_ALLOCATION, n);
 *         drover_status status = load(...);
 *         if (!fault_disarm())
 *             break;
 *         ck_assert_int_eq(status, DROVER_ERROR_MEMORY);
 *     }
 */
#ifndef DROVER_TESTS_SUPPORT_FAULT_H
#define DROVER_TESTS_SUPPORT_FAULT_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    FAULT_ALLOCATION, /* malloc and its kin, with ENOMEM */
    FAULT_WRITE,      /* write, pwrite, fsync and rename, with ENOSPC */
} fault_kind;

/* Lets `successes` calls through, and fails the next. Use no ck_assert while armed: Check allocates. */
void fault_arm(fault_kind kind, size_t successes);
/* Returns whether a call was failed. */
bool fault_disarm(void);

#endif
