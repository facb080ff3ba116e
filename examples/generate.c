/* Continues a prompt with the model in a folder.
 *
 *     cc generate.c $(pkg-config --cflags --libs drover) -o generate
 *     ./generate MODEL_FOLDER "Once upon a time"
 */
#include <drover/eval.h>
#include <drover/tokenizer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NEW_TOKENS = 16 };

static bool continue_prompt(drover_model *model, drover_tokenizer *tokenizer, const char *text,
                            drover_error *err) {
    drover_tokens prompt = {0};
    if (drover_tokenizer_encode(tokenizer, text, strlen(text), true, &prompt, err) != DROVER_OK) {
        drover_tokens_free(&prompt);
        return false;
    }
    drover_example row = {.tokens = prompt.ids, .length = (uint32_t)prompt.count};
    drover_generate_options options = {.max_new_tokens = NEW_TOKENS};
    int32_t ids[NEW_TOKENS];
    drover_reply reply;
    char *answer = NULL;
    bool ok = drover_generate(model, &row, 1, &options, ids, &reply, err) == DROVER_OK &&
              drover_tokenizer_decode(tokenizer, ids, reply.length, true, &answer, NULL, err) == DROVER_OK;
    if (ok)
        puts(answer);
    free(answer);
    drover_tokens_free(&prompt);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL_FOLDER PROMPT\n", argv[0]);
        return 2;
    }
    drover_error err = {0};
    drover_files files = {0};
    drover_context *context = NULL;
    drover_model *model = NULL;
    drover_tokenizer *tokenizer = NULL;
    bool ok = drover_files_from_folder(argv[1], &files, &err) == DROVER_OK &&
              drover_context_create(NULL, &context, &err) == DROVER_OK &&
              drover_model_open(context, &files, DROVER_PRECISION_FP32, &model, &err) == DROVER_OK &&
              drover_tokenizer_open(&files, &tokenizer, &err) == DROVER_OK &&
              continue_prompt(model, tokenizer, argv[2], &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    drover_tokenizer_free(tokenizer);
    drover_model_close(model);
    drover_context_free(context);
    drover_files_free(&files);
    return ok ? 0 : 1;
}
