/* load_examples MODEL FILE mnli|causal_lm: loads a dataset as a run does, and prints one line of JSON with
 * its counts, a hash of its tokens, the time and the peak memory. load_data.py drives it. With a chat
 * template after those, it prints each example whole instead, for scripts/reference/check_chats.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/examples/examples.h"
#include "client/hub/hub.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"

/* Not getrusage, whose figure includes that of the process that started this one. */
static long peak_mb(void) {
    char line[256];
    long peak_kb = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", 6) == 0)
            peak_kb = strtol(line + 6, NULL, 10);
    if (status)
        fclose(status);
    return peak_kb / 1024;
}

static void print(const examples *set, double seconds) {
    char text[HASH_TEXT_BYTES];
    hash256 hash = hash_bytes(set->tokens, set->token_count * sizeof *set->tokens);
    printf(
        "{\"rows\": %zu, \"unlabelled\": %zu, \"tokens\": %zu, \"graded\": %zu, \"tokens_hash\": \"%.16s\", "
        "\"digest\": \"%.16s\", \"seconds\": %.3f, \"peak_mb\": %ld}\n",
        set->count, set->unlabelled, set->token_count, set->graded_count, hash_to_text(&hash, text),
        set->digest, seconds, peak_mb());
}

static void print_examples(const examples *set) {
    for (size_t row = 0, start = 0; row < set->count; start += set->lengths[row++]) {
        for (size_t i = 0; i < set->lengths[row]; i++)
            printf("%s%d", i ? "," : "{\"ids\": [", set->tokens[start + i]);
        for (size_t i = 0; i < set->lengths[row]; i++)
            printf("%s%d", i ? "," : "], \"graded\": [", set->flags[start + i] & EXAMPLES_GRADED);
        puts("]}");
    }
    if (set->warnings[0])
        log_warning("%s", set->warnings);
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) {
        fputs("usage: load_examples MODEL FILE mnli|causal_lm [TEMPLATE]\n", stderr);
        return 2;
    }
    drover_error err = {0};
    drover_files files = {0};
    examples set = {0};
    config_dataset dataset = {.where = "the command line", .path = argv[2], .chat_template = argv[4]};
    examples_options options = {.task =
                                    strcmp(argv[3], "mnli") == 0 ? CONFIG_TASK_MNLI : CONFIG_TASK_CAUSAL_LM,
                                .max_length = argv[4] ? 0 : 512,
                                .keep_unlabelled = true};
    drover_status status = hub_resolve_model(argv[1], NULL, HUB_TOKENIZER, &files, &err);
    if (status == DROVER_OK)
        status = drover_tokenizer_open(&files, &options.tokenizer, &err);
    double start = clock_now_s();
    if (status == DROVER_OK)
        status = examples_load(&dataset, &options, &set, &err);
    if (status == DROVER_OK && argv[4])
        print_examples(&set);
    else if (status == DROVER_OK)
        print(&set, clock_now_s() - start);
    else
        log_error("%s", err.message);
    examples_free(&set);
    drover_tokenizer_free(options.tokenizer);
    drover_files_free(&files);
    return status == DROVER_OK ? 0 : 2;
}
