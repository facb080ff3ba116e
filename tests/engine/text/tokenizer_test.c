#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "tests/engine/text/tiny.h"
#include "tests/support/fault.h"

#define TEXT(literal) literal, sizeof literal - 1
#define JSON_TEXT(value) json_string_value(value), json_string_length(value)

static bool same_numbers(const json_t *expected, const drover_tokens *tokens, const uint8_t *flags) {
    bool same = json_array_size(expected) == tokens->count;
    for (size_t i = 0; same && i < tokens->count; i++)
        same = json_integer_value(json_array_get(expected, i)) == (flags ? flags[i] : tokens->ids[i]);
    return same;
}

/* Compares the tokenizer in the test's folder with a case of cases.json. */
static void assert_case(const json_t *texts, const json_t *expected) {
    const char *name = json_get_text(expected, "name", "");
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open(&t));
    /* The second pass finds its words in the cache. */
    for (size_t pass = 0; pass < 2 * json_array_size(texts); pass++) {
        size_t i = pass % json_array_size(texts);
        ASSERT_OK(drover_tokenizer_encode(t, JSON_TEXT(json_array_get(texts, i)), true, &tokens, &test_err));
        ck_assert_msg(same_numbers(json_array_get(json_object_get(expected, "ids"), i), &tokens, NULL),
                      "%s, text %zu: %s", name, i, tiny_spell(t, &tokens, NULL));
    }
    ASSERT_OK(drover_tokenizer_encode_pair(t, JSON_TEXT(json_array_get(texts, 1)),
                                           JSON_TEXT(json_array_get(texts, 4)), 0, &tokens, &test_err));
    ck_assert_msg(same_numbers(json_object_get(expected, "pair"), &tokens, NULL), "%s: pair", name);
    ck_assert_msg(same_numbers(json_object_get(expected, "type_ids"), &tokens, tokens.type_ids), "%s: types",
                  name);
    char *decoded;
    ASSERT_OK(drover_tokenizer_decode(t, tokens.ids, tokens.count, false, &decoded, NULL, &test_err));
    ck_assert_str_eq(decoded, json_get_text(expected, "decoded", ""));
    free(decoded);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

/* Leaves no tokenizer.json. */
static void write_sentencepiece(const char *fixture, const json_t *config) {
    char path[PATH_MAX];
    ASSERT_OK(path_join(path, TEST_FIXTURES "/tokenizers", fixture, &test_err));
    ASSERT_OK(file_copy(path, test_path("tokenizer.model"), 0666, &test_err));
    ASSERT_OK(json_write_file(test_path("tokenizer_config.json"), config, &test_err));
    remove(test_path("tokenizer.json"));
}

TEST(every_pipeline_gives_the_reference_ids) {
    json_t *all = tiny_read("cases.json"), *cases = json_object_get(all, "cases");
    ck_assert_uint_gt(json_array_size(cases), 20);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *expected = json_array_get(cases, i);
        if (json_object_get(expected, "config"))
            write_sentencepiece(json_get_text(expected, "base", ""), json_object_get(expected, "config"));
        else
            tiny_write(json_get_text(expected, "base", ""), json_object_get(expected, "changes"));
        assert_case(json_object_get(all, "texts"), expected);
    }
    json_decref(all);
}

static void assert_named_case(const char *name) {
    json_t *all = tiny_read("cases.json"), *cases = json_object_get(all, "cases");
    size_t i = 0;
    while (strcmp(json_get_text(json_array_get(cases, i), "name", name), name) != 0)
        i++;
    assert_case(json_object_get(all, "texts"), json_array_get(cases, i));
    json_decref(all);
}

TEST(merges_may_be_strings_and_stale_settings_are_ignored) {
    json_t *spec = tiny_read("bpe.json"), *model = json_object_get(spec, "model"), *pair;
    size_t i;
    json_array_foreach(json_object_get(model, "merges"), i, pair) {
        json_array_set_new(json_object_get(model, "merges"), i,
                           json_sprintf("%s %s", json_string_value(json_array_get(pair, 0)),
                                        json_string_value(json_array_get(pair, 1))));
    }
    json_object_del(model, "type");
    json_object_set_new(spec, "truncation", json_pack("{si}", "max_length", 3));
    ck_assert_int_eq(json_dump_file(spec, test_path("tokenizer.json"), JSON_SORT_KEYS), 0);
    json_decref(spec);
    test_write("tokenizer_config.json", "{\"model_max_length\": 1000000000000000019884624838656}");
    assert_named_case("gpt2");
}

/* Writes vocab.json with merges.txt, and vocab.txt with the line ends of Windows. */
static void write_plain_files(const char *config) {
    json_t *bpe = tiny_read("bpe.json"), *wordpiece = tiny_read("wordpiece.json"), *value;
    const json_t *model = json_object_get(bpe, "model");
    ck_assert_int_eq(json_dump_file(json_object_get(model, "vocab"), test_path("vocab.json"), 0), 0);
    buffer text = {0};
    size_t i;
    buffer_append_text(&text, "#version: 0.2\n");
    json_array_foreach(json_object_get(model, "merges"), i, value) {
        buffer_printf(&text, "%s %s\n", json_string_value(json_array_get(value, 0)),
                      json_string_value(json_array_get(value, 1)));
    }
    test_write("merges.txt", text.data);
    buffer_resize(&text, 0);
    const char *token;
    json_object_foreach(json_object_get(json_object_get(wordpiece, "model"), "vocab"), token, value) {
        buffer_printf(&text, "%s\r\n", token);
    }
    test_write("vocab.txt", text.data);
    test_write("tokenizer_config.json", config);
    buffer_free(&text);
    json_decref(bpe);
    json_decref(wordpiece);
}

#define CHAT_TOKENS "\"additional_special_tokens\": [\"<|im_start|>\", \"<|im_end|>\"]"

TEST(plain_files_take_the_rest_from_their_class) {
    static const char *const CASES[][2] = {
        {"gpt2", "{\"tokenizer_class\": \"GPT2TokenizerFast\", " CHAT_TOKENS "}"},
        {"qwen2", "{\"tokenizer_class\": \"Qwen2Tokenizer\", " CHAT_TOKENS "}"},
        {"bert", "{}"},
        {"cased", "{\"do_lower_case\": false, \"tokenize_chinese_chars\": false}"},
    };
    test_write("config.json", "{\"model_type\": \"distilbert\"}");
    for (size_t i = 0; i < ARRAY_COUNT(CASES); i++) {
        write_plain_files(CASES[i][1]);
        assert_named_case(CASES[i][0]);
    }
    drover_tokenizer *t;
    write_plain_files("{\"tokenizer_class\": \"CodeGenTokenizer\"}");
    ASSERT_ERROR(tiny_open(&t), DROVER_ERROR_INPUT, "CodeGenTokenizer");
}

TEST(plain_files_take_added_tokens_and_a_bos) {
    write_plain_files(
        "{\"tokenizer_class\": \"GPT2Tokenizer\", \"add_bos_token\": true, \"pad_token\": \"<pad>\"}");
    test_write("added_tokens.json", "{\"<pad>\": 901, \"<new>\": 900}");
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    char *text;
    ASSERT_OK(tiny_open(&t));
    ASSERT_OK(drover_tokenizer_encode(t, TEXT("<new>a<pad>"), true, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "<|endoftext|>|<new>|a|<pad>");
    ck_assert_int_eq(drover_tokenizer_special_id(t, DROVER_TOKEN_PAD), 901);
    ck_assert_uint_eq(drover_tokenizer_size(t), 902);
    ASSERT_OK(drover_tokenizer_decode(t, tokens.ids, tokens.count, true, &text, NULL, &test_err));
    ck_assert_str_eq(text, "<new>a");
    free(text);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(roles_come_from_the_settings_or_else_the_family) {
    test_write("config.json", "{\"model_type\": \"gpt2\"}");
    test_write("tokenizer_config.json",
               "{\"bos_token\": null, \"eos_token\": {\"content\": \"<|im_end|>\"}}");
    drover_tokenizer *t;
    ASSERT_OK(tiny_open_changed("bpe.json", "{}", &t));
    ck_assert_int_eq(drover_tokenizer_special_id(t, DROVER_TOKEN_BOS), -1);
    ck_assert_int_eq(drover_tokenizer_special_id(t, DROVER_TOKEN_EOS), 2);
    ck_assert_int_eq(drover_tokenizer_special_id(t, DROVER_TOKEN_UNK), 0);
    ck_assert_int_eq(drover_tokenizer_special_id(t, DROVER_TOKEN_PAD), -1);
    drover_tokenizer_free(t);
}

TEST(a_pair_is_cut_from_its_first_text_and_keeps_its_special_tokens) {
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open_changed("wordpiece.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_encode_pair(t, TEXT("a b c"), TEXT("d e"), 6, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "[CLS]|a|[SEP]|d|e|[SEP]");
    ck_assert_uint_eq(tokens.truncated, 2);
    ASSERT_OK(drover_tokenizer_encode_pair(t, TEXT("a b c"), TEXT("d e"), 4, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "[CLS]|[SEP]|d|[SEP]");
    ASSERT_ERROR(drover_tokenizer_encode_pair(t, TEXT("a"), TEXT("d"), 2, &tokens, &test_err),
                 DROVER_ERROR_INPUT, "no room");
    ASSERT_OK(drover_tokenizer_encode(t, TEXT("a [SEP]"), false, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "a|[SEP]");
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(bytes_that_are_missing_or_broken_are_counted_refused_or_mended) {
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open_changed("bpe.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_encode(t, TEXT("a\4b\4"), true, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "a|b");
    ck_assert_uint_eq(drover_tokenizer_dropped_bytes(t), 2);
    ASSERT_ERROR(drover_tokenizer_encode(t, TEXT("ab\xE2\x82"), true, &tokens, &test_err), DROVER_ERROR_INPUT,
                 "not valid UTF-8 at byte 2");
    /* E2 82 starts a character, and FF never could. */
    const int32_t ids[] = {
        drover_tokenizer_token_id(t, "\u00e2"), drover_tokenizer_token_id(t, "\u0124"), -1, 99999,
        drover_tokenizer_token_id(t, "a"),      drover_tokenizer_token_id(t, "\u00ff")};
    char *text;
    ASSERT_OK(drover_tokenizer_decode(t, ids, ARRAY_COUNT(ids), false, &text, NULL, &test_err));
    ck_assert_str_eq(text, "\ufffda\ufffd");
    free(text);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(what_is_not_supported_is_refused_by_name) {
    static const char *const CASES[][2] = {
        {"{\"model\": {\"type\": \"WordLevel\"}}", "the model WordLevel"},
        {"{\"model\": {\"dropout\": 0.1}}", "dropout"},
        {"{\"model\": {\"end_of_word_suffix\": \"</w>\"}}", "end_of_word_suffix"},
        {"{\"model\": {\"vocab\": {\"a\": 4194304}}}", "is not from 0 to"},
        {"{\"model\": {\"vocab\": [1]}}", "a map of tokens to ids"},
        {"{\"model\": {\"merges\": [\"q zz\"]}}", "the merge \"q zz\""},
        {"{\"model\": {\"merges\": [\"q\"]}}", "pairs of tokens"},
        {"{\"normalizer\": {\"type\": \"Nmt\"}}", "normalizer Nmt"},
        {"{\"normalizer\": {\"type\": \"Precompiled\", \"precompiled_charsmap\": \"////////\"}}",
         "charsmap is broken"},
        {"{\"normalizer\": {\"type\": \"Prepend\"}}", "Prepend needs a string"},
        {"{\"pre_tokenizer\": {\"type\": \"UnicodeScripts\"}}", "pre-tokenizer UnicodeScripts"},
        {"{\"pre_tokenizer\": {\"type\": \"Metaspace\", \"prepend_scheme\": \"x\"}}", "prepend_scheme"},
        {"{\"pre_tokenizer\": null}", "decoder ByteLevel"},
        {"{\"pre_tokenizer\": {\"type\": \"Split\", \"pattern\": {\"Regex\": \"(\"}}}", "regex failed"},
        {"{\"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"\", 9999]}}", "vocabulary lacks"},
        {"{\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [{\"SpecialToken\": {\"id\": "
         "\"s\"}}], "
         "\"pair\": [{\"Sequence\": {}}], \"special_tokens\": {\"s\": {\"ids\": []}}}}",
         "leaves out the text"},
    };
    drover_tokenizer *t;
    for (size_t i = 0; i < ARRAY_COUNT(CASES); i++) {
        ASSERT_ERROR(tiny_open_changed("bpe.json", CASES[i][0], &t), DROVER_ERROR_INPUT, CASES[i][1]);
        ASSERT_CONTAINS(test_err.message, "tokenizer.json:");
    }
    test_write("tokenizer.json", "{\"model\": {\"vocab\": {\n\"a\": 1\n},\n\"merges\": [\"a");
    ASSERT_ERROR(tiny_open(&t), DROVER_ERROR_INPUT, "tokenizer.json:4:");
    test_write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
    ASSERT_ERROR(tiny_open(&t), DROVER_ERROR_INPUT, "Git LFS pointer");
}

static drover_status use_everything(const drover_files *files) {
    static const drover_message CHAT[] = {{"user", "Cafe\u0301 cats", 0},
                                          {"assistant", "the \u732b cats", 0}};
    drover_tokenizer *t;
    TRY(drover_tokenizer_open(files, &t, &test_err));
    drover_tokens tokens = {0};
    char *text = NULL;
    drover_status status = drover_tokenizer_encode_chat(
        t, CHAT, 2, &(drover_chat_options){.variables_json = "{\"x\": [1]}"}, &tokens, &test_err);
    if (status == DROVER_OK)
        status = drover_tokenizer_decode(t, tokens.ids, tokens.count, false, &text, NULL, &test_err);
    free(text);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
    return status;
}

TEST_LOOP(any_allocation_may_fail, 8) {
    test_write("chat_template.jinja", "{% for m in messages %}{{ m.content + (x | tojson) }}{% endfor %}");
    write_plain_files(_i % 2 ? "{\"tokenizer_class\": \"BertTokenizer\"}"
                             : "{\"tokenizer_class\": \"Qwen2Tokenizer\", \"add_prefix_space\": true}");
    static const char *const FIXTURES[] = {"bpe.json",           "wordpiece.json", "unigram.json",
                                           "byte_fallback.json", "unigram.model",  "byte_fallback.model"};
    json_t *config = json_pack("{ss}", "tokenizer_class", _i % 2 ? "LlamaTokenizer" : "XLMRobertaTokenizer");
    if (_i >= 6)
        write_sentencepiece(FIXTURES[_i - 2], config);
    else if (_i >= 2)
        tiny_write(FIXTURES[_i - 2], NULL);
    json_decref(config);
    drover_files files;
    ASSERT_OK(drover_files_from_folder(test_path(""), &files, &test_err));
    for (size_t n = 0;; n++) {
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = use_everything(&files);
        if (!fault_disarm()) {
            ASSERT_OK(status);
            ck_assert_uint_gt(n, 30);
            break;
        }
        ck_assert_msg(status == DROVER_ERROR_MEMORY, "allocation %zu gave status %d", n, status);
    }
    drover_files_free(&files);
}

TEST(texts_are_cut_longest_first_and_keep_their_special_tokens) {
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open_changed("wordpiece.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_encode_truncated(t, "a b c d", 7, "e f g h", 7, 8, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "[CLS]|a|b|[SEP]|e|f|g|[SEP]");
    ASSERT_OK(drover_tokenizer_encode_truncated(t, "a b c d", 7, "e", 1, 7, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "[CLS]|a|b|c|[SEP]|e|[SEP]");
    drover_tokenizer_free(t);
    test_write("tokenizer_config.json", "{\"truncation_side\": \"left\"}");
    ASSERT_OK(tiny_open(&t));
    ASSERT_OK(drover_tokenizer_encode_truncated(t, "a b c d", 7, NULL, 0, 5, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "[CLS]|b|c|d|[SEP]");
    ck_assert_uint_eq(tokens.truncated, 1);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(tokens_are_added_by_the_settings_and_by_the_caller) {
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    int32_t id;
    test_write("tokenizer_config.json", "{\"added_tokens_decoder\": {\"9000\": {\"content\": \"<plan>\"}}}");
    ASSERT_OK(tiny_open_changed("bpe.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_add_token(t, "<sep>", &id, &test_err));
    ASSERT_OK(drover_tokenizer_encode(t, "<plan><sep>", 11, false, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "<plan>|<sep>");
    ck_assert(id == 9001 && tokens.ids[0] == 9000 && tokens.ids[1] == id);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

static void assert_tokens_were_added(drover_tokenizer *t, int32_t first) {
    drover_tokens tokens = {0};
    ASSERT_OK(drover_tokenizer_encode(t, TEXT("<sep>\"\n\"<s>"), false, &tokens, &test_err));
    ck_assert_uint_eq(tokens.count, 3);
    ck_assert(tokens.ids[0] == first && tokens.ids[1] == first + 1 && tokens.ids[2] == 0);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(added_tokens_are_saved_in_either_file) {
    drover_tokenizer *t;
    int32_t first, second;
    char *listed, *rewritten;
    size_t length;
    ASSERT_OK(tiny_open_changed("unigram.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_add_token(t, "<sep>", &first, &test_err));
    ASSERT_OK(drover_tokenizer_add_token(t, "\"\n\"", &second, &test_err));
    ASSERT_OK(drover_tokenizer_list_added(t, &listed, &test_err));
    ASSERT_OK(drover_tokenizer_rewrite_json(t, test_path("tokenizer.json"), &rewritten, &length, &test_err));
    assert_tokens_were_added(t, first);

    test_write("tokenizer.json", rewritten);
    ASSERT_OK(tiny_open(&t));
    assert_tokens_were_added(t, first);
    assert_named_case("xlm-roberta");

    json_t *config = json_pack("{ssso}", "tokenizer_class", "XLMRobertaTokenizer", "added_tokens_decoder",
                               json_try_parse(listed, strlen(listed)));
    write_sentencepiece("unigram.model", config);
    ASSERT_OK(tiny_open(&t));
    assert_tokens_were_added(t, first);
    json_decref(config);
    free(listed);
    free(rewritten);
}

TEST(a_model_file_must_be_whole_and_of_its_class) {
    static const char *const CASES[][2] = {{"LlamaTokenizer", "its model is not BPE"},
                                           {"AlbertTokenizer", "its class is AlbertTokenizer"},
                                           {"T5Tokenizer", "tokenizer.model is truncated"}};
    for (size_t i = 0; i < ARRAY_COUNT(CASES); i++) {
        json_t *config = json_pack("{ss}", "tokenizer_class", CASES[i][0]);
        write_sentencepiece("unigram.model", config);
        json_decref(config);
        if (i == 2)
            ck_assert_int_eq(truncate(test_path("tokenizer.model"), 501), 0);
        drover_tokenizer *t;
        ASSERT_ERROR(tiny_open(&t), DROVER_ERROR_INPUT, CASES[i][1]);
    }
}
