#include "cli/interrupt.h"

#include <signal.h>
#include <stddef.h>

static volatile sig_atomic_t count;

static void count_signal(int number) {
    (void)number;
    count = count + 1;
}

void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = SA_RESTART}, hangup;
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* nohup must go on working. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

int interrupt_count(void) {
    return count;
}

drover_status interrupt_check(void *unused, drover_error *err) {
    (void)unused;
    return count ? error_set(err, DROVER_ERROR_INTERRUPTED, "interrupted") : DROVER_OK;
}
