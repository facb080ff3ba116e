#include <stdlib.h>

#include "tests/engine/text/tiny.h"

#define TURNS(turn) "{% for m in messages %}" turn "{% endfor %}"
#define CHATML(content) TURNS("<|im_start|>{{ m.role }}\n{{ " content " }}<|im_end|>\n")

static const drover_message CHAT[] = {{"user", "say the cat", 0},
                                      {"assistant", "the cat", 0},
                                      {"user", "the cat", 0},
                                      {"assistant", " hat\n", 0}};

/* The text of each run of graded tokens, in brackets. Frees the tokenizer and the tokens. */
static void assert_runs(drover_tokenizer *t, drover_tokens *tokens, const char *expected) {
    buffer runs = {0};
    for (size_t start = 0, end; start < tokens->count; start = end + 1) {
        for (end = start; end < tokens->count && tokens->graded[end];)
            end++;
        char *text;
        ASSERT_OK(
            drover_tokenizer_decode(t, tokens->ids + start, end - start, false, &text, NULL, &test_err));
        if (end > start)
            buffer_printf(&runs, "[%s]", text);
        free(text);
    }
    ck_assert_str_eq(buffer_text(&runs), expected);
    buffer_free(&runs);
    drover_tokens_free(tokens);
    drover_tokenizer_free(t);
}

static drover_tokenizer *with_template(const char *template) {
    drover_tokenizer *t;
    ASSERT_OK(tiny_open_changed("bpe.json", "{}", &t));
    ASSERT_OK(drover_tokenizer_set_chat_template(t, template, strlen(template), &test_err));
    return t;
}

static void assert_graded(const char *changes, const char *template, const drover_message *messages,
                          size_t count, const char *expected) {
    drover_tokenizer *t;
    drover_tokens tokens = {0};
    ASSERT_OK(tiny_open_changed("bpe.json", changes, &t));
    ASSERT_OK(drover_tokenizer_set_chat_template(t, template, strlen(template), &test_err));
    ASSERT_OK(drover_tokenizer_encode_chat(t, messages, count, NULL, &tokens, &test_err));
    assert_runs(t, &tokens, expected);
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
    test_write("chat_template.jinja", "\n{% include 'a' %}");
    ASSERT_OK(tiny_open(&t));
    ASSERT_ERROR(drover_tokenizer_render_chat(t, CHAT, 1, NULL, &text, NULL, &test_err), DROVER_ERROR_INPUT,
                 "chat template: line 2: the tag include is not supported");
    drover_tokenizer_free(t);
}

#define PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"
#define CALLS "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}"
#define CALL(name)                                                                                           \
    "{\"type\": \"function\", \"function\": {\"name\": \"" name "\", \"arguments\": {\"n\": 1}}}"
#define CALLED(name) "<call>{\"name\": \"" name "\", \"arguments\": {\"n\": 1}}</call>"

static const char WITH_CALLS[] =
    "[{\"role\": \"user\", \"content\": \"go\"},"
    "{\"role\": \"assistant\", \"content\": \"\", \"reasoning\": \"hm\", \"tool_calls\": [" CALL(
        "f") "," CALL("g") "]},"
                           "{\"role\": \"tool\", \"content\": \"1\"}, {\"role\": \"assistant\", \"content\": "
                           "\"one\"},"
                           "{\"role\": \"user\", \"content\": \"go\"},"
                           "{\"role\": \"assistant\", \"content\": \"a\", \"reasoning\": \"so\", "
                           "\"tool_calls\": [" CALL("f") "]}]";

/* The template, and what is graded of the first and the last turn. */
static const char *const CALL_CASES[][2] = {
    {TURNS("<|im_start|>{{ m.role }}\n{{ m.reasoning }}{{ m.content }}" CALLS "<|im_end|>\n")
         PROMPT("<|im_start|>assistant\n"),
     "[hm" CALLED("f") CALLED("g") "<|im_end|>][soa" CALLED("f") "<|im_end|>]"},
    /* Only the last turn keeps its thought, which the generation prompt opens. */
    {TURNS("<|im_start|>{{ m.role }}\n{{ '<think>\n' + m.reasoning if loop.last and m.reasoning }}{{ "
           "m.content }}" CALLS "<|im_end|>\n") PROMPT("<|im_start|>assistant\n<think>\n"),
     "[" CALLED("f") CALLED("g") "<|im_end|>][soa" CALLED("f") "<|im_end|>]"},
    /* No generation prompt, and a token that only ends a conversation. */
    {TURNS("{{ '<|im_start|>' if m.role != 'assistant' }}{{ m.content }}" CALLS
           "<|im_end|>") "{{ eos_token if not add_generation_prompt }}",
     "[" CALLED("f") CALLED("g") "<|im_end|>][a" CALLED("f") "<|im_end|><|endoftext|>]"},
};

TEST_LOOP(calls_and_reasoning_are_graded_in_the_turns_that_are_chosen, ARRAY_COUNT(CALL_CASES)) {
    drover_tokenizer *t = with_template(CALL_CASES[_i][0]);
    drover_tokens tokens = {0};
    drover_conversation chat = {.messages_json = WITH_CALLS,
                                .graded = (bool[]){true, true, true, false, true, true}};
    ASSERT_OK(drover_tokenizer_encode_conversation(t, &chat, NULL, &tokens, &test_err));
    assert_runs(t, &tokens, CALL_CASES[_i][1]);
}

TEST(a_call_that_renders_as_nothing_grades_nothing) {
    drover_tokenizer *t = with_template(
        "{% for m in messages if m.tool_calls[0].name %}{{ m.tool_calls[0].name }}{% endfor %}");
    drover_tokens tokens = {0};
    drover_conversation chat = {.messages_json =
                                    "[{\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"\"}]}]"};
    ASSERT_OK(drover_tokenizer_encode_conversation(t, &chat, NULL, &tokens, &test_err));
    assert_runs(t, &tokens, "");
}

TEST(grading_starts_where_the_generation_prompt_ends) {
    const drover_message chat[] = {{"user", "sum", 0}, {"assistant", "4", 0}};
    assert_graded(
        "{}",
        TURNS("{{ m.role }}\n{{ '<think></think>' if m.role == 'assistant' }}{{ m.content }}<|im_end|>")
            PROMPT("assistant\n"),
        chat, 2, "[<think></think>4<|im_end|>]");
}

TEST(calls_that_a_template_leaves_out_are_an_error) {
    drover_tokenizer *t = with_template(CHATML("m.content"));
    drover_tokens tokens = {0};
    ASSERT_ERROR(drover_tokenizer_encode_conversation(t, &(drover_conversation){.messages_json = WITH_CALLS},
                                                      NULL, &tokens, &test_err),
                 DROVER_ERROR_INPUT, "leaves out the tool calls of message 2");
    ck_assert(drover_tokenizer_chat_template_reads(t, "content"));
    ck_assert(!drover_tokenizer_chat_template_reads(t, "tool_calls"));
    drover_tokenizer_free(t);
}

TEST(a_templates_bom_is_no_part_of_its_text) {
    drover_tokenizer *t = with_template("\uFEFF{{ messages[0].content }}");
    char *text;
    ASSERT_OK(
        drover_tokenizer_render_chat(t, &(drover_message){"user", "a", 0}, 1, NULL, &text, NULL, &test_err));
    ck_assert_str_eq(text, "a");
    free(text);
    drover_tokenizer_free(t);
}

TEST(a_final_message_can_be_left_open) {
    drover_conversation chat = {.messages_json = "[{\"role\": \"assistant\", \"content\": \"So: \"}]",
                                .continue_final_message = true};
    for (int trims = 0; trims < 2; trims++) {
        drover_tokenizer *t = with_template(trims ? CHATML("m.content | trim") : CHATML("m.content"));
        char *text;
        ASSERT_OK(drover_tokenizer_render_conversation(t, &chat, NULL, &text, NULL, &test_err));
        ck_assert_str_eq(text, trims ? "<|im_start|>assistant\nSo:" : "<|im_start|>assistant\nSo: ");
        free(text);
        drover_tokenizer_free(t);
    }
}
