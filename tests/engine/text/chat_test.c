#include <stdlib.h>

#include "tests/engine/text/tiny.h"

#define TURNS(turn) "{% for m in messages %}" turn "{% endfor %}"
#define CHATML(content) TURNS("<|im_start|>{{ m.role }}\n{{ " content " }}<|im_end|>\n")

static const drover_message CHAT[] = {{"user", "say the cat", 0},
                                      {"assistant", "the cat", 0},
                                      {"user", "the cat", 0},
                                      {"assistant", " hat\n", 0}};

/* The text of each run of graded tokens, in brackets. */
static void assert_graded(const char *changes, const char *template, const drover_message *messages,
                          size_t count, const char *expected) {
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open_changed("bpe.json", changes, &t));
    ASSERT_OK(drover_tokenizer_set_chat_template(t, template, strlen(template), &test_err));
    ASSERT_OK(drover_tokenizer_encode_chat(t, messages, count, NULL, &tokens, &test_err));
    buffer runs = {0};
    for (size_t start = 0, end; start < tokens.count; start = end + 1) {
        for (end = start; end < tokens.count && tokens.graded[end];)
            end++;
        char *text;
        ASSERT_OK(drover_tokenizer_decode(t, tokens.ids + start, end - start, false, &text, NULL, &test_err));
        if (end > start)
            buffer_printf(&runs, "[%s]", text);
        free(text);
    }
    ck_assert_str_eq(buffer_text(&runs), expected);
    buffer_free(&runs);
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(only_an_assistants_content_and_end_of_turn_are_graded) {
    assert_graded("{}", CHATML("m.content | trim"), CHAT, 4, "[the cat<|im_end|>][hat<|im_end|>]");
    assert_graded("{}", CHATML("m.content | trim | upper"), CHAT, 2, "[THE CAT<|im_end|>]");
    assert_graded("{}", TURNS("{{ m.content }}{{ eos_token }}"), CHAT, 4,
                  "[the cat<|endoftext|>][ hat\n<|endoftext|>]");
    assert_graded("{}", TURNS("{{ m.role }}:\n{{ m.content }}\n"), CHAT, 3, "[the cat\n]");
    assert_graded("{}", CHATML("m.content"), CHAT, 1, "");
    assert_graded("{}", CHATML("m.content"), &(drover_message){"assistant", "", 0}, 1, "[<|im_end|>]");
}

TEST(grading_follows_the_text_through_a_normalizer) {
    const drover_message chat[] = {{"user", "e\u0301e\u0301e\u0301e\u0301", 0},
                                   {"assistant", "cafe\u0301", 0}};
    assert_graded("{\"normalizer\": {\"type\": \"NFC\"}}", TURNS("{{ m.content }}\n"), chat, 2,
                  "[caf\u00e9\n]");
}

TEST(a_thought_is_graded_only_where_the_template_keeps_it) {
    const char *reply = "<think>hm</think>cat";
    const drover_message chat[] = {{"assistant", reply, 0}, {"assistant", reply, 0}};
    assert_graded("{}", CHATML("m.content if loop.last else m.content.split('</think>')[-1]"), chat, 2,
                  "[cat<|im_end|>][<think>hm</think>cat<|im_end|>]");
}

TEST(a_chat_gets_no_second_bos) {
    test_write("tokenizer_config.json", "{\"chat_template\": [{\"name\": \"tools\", \"template\": \"b\"},"
                                        "{\"name\": \"default\", \"template\": \"{{ cls_token }}a\"}]}");
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open_changed("wordpiece.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_encode_chat(t, CHAT, 1, NULL, &tokens, &test_err));
    ck_assert_str_eq(tiny_spell(t, &tokens, NULL), "[CLS]|a");
    ASSERT_ERROR(drover_tokenizer_encode_chat(t, CHAT, 2, NULL, &tokens, &test_err), DROVER_ERROR_INPUT,
                 "leaves out or rewrites message 2");
    drover_tokens_free(&tokens);
    drover_tokenizer_free(t);
}

TEST(the_date_is_never_todays) {
    test_write("chat_template.jinja", "{{ strftime_now('%a %d %b %Y') }}\n");
    test_write("tokenizer_config.json", "{\"chat_template\": \"the file wins over this\"}");
    drover_tokenizer *t;
    char *text;
    ASSERT_OK(tiny_open_changed("bpe.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_render_chat(t, CHAT, 1, NULL, &text, NULL, &test_err));
    ck_assert_str_eq(text, "Fri 26 Jul 2024");
    free(text);
    ASSERT_ERROR(drover_tokenizer_render_chat(t, CHAT, 1, &(drover_chat_options){.date = "2025-02-30"}, &text,
                                              NULL, &test_err),
                 DROVER_ERROR_INPUT, "2025-02-30");
    drover_tokenizer_free(t);
}

TEST(a_missing_or_bad_template_fails_only_chats) {
    drover_tokenizer *t;
    char *text;
    ASSERT_OK(tiny_open_changed("bpe.json", "{}", &t));
    ASSERT_ERROR(drover_tokenizer_render_chat(t, CHAT, 1, NULL, &text, NULL, &test_err), DROVER_ERROR_INPUT,
                 "has no chat template");
    drover_tokenizer_free(t);
    test_write("chat_template.jinja", "\n{% macro f() %}{% endmacro %}");
    ASSERT_OK(tiny_open(&t));
    ASSERT_ERROR(drover_tokenizer_render_chat(t, CHAT, 1, NULL, &text, NULL, &test_err), DROVER_ERROR_INPUT,
                 "chat template: line 2: the tag macro is not supported");
    drover_tokenizer_free(t);
}
