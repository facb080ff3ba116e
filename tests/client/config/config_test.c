#include <string.h>
#include <unistd.h>

#include "client/config/config.h"
#include "client/config/schema.h"
#include "common/file.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

#define BASE "experiment: {base_model: org/model}\n"
#define STAGES BASE "progressive_stages:\n- name: a\n  dataset: a.jsonl\n" /* Four lines. */
#define SECOND "- name: b\n  dataset: b.jsonl\n"

#define EVERYTHING                                                                                           \
    "experiment: {base_model: org/model, chat_date: 2025-01-02}\n"                                           \
    "precision_sweep:\n  workloads: [generate, command]\n"                                                   \
    "  command: {argv: [run, 5, 'no', '{n}'], parameters: {n: [1e3, '7', true, a b]}, files: [x.py]}\n"      \
    "progressive_stages:\n- name: '1'\n  dataset: {path: a.jsonl, prompt: \"Q: {q}\\n\\\"\\t\\e\", "         \
    "completion: ' {a}'}\n"                                                                                  \
    "  eval_dataset: {path: e.jsonl, answer_pattern: '\\d+'}\n"                                              \
    "  adapter_config: {target_modules: [b, a], rank_pattern: {'h\\.1': 2}, layers_to_transform: [1, 0]}\n"  \
    "  training: {learning_rate: 1e-5, batch_size: 4, keep_best: yes}\n"                                     \
    "- {name: b, mode: continue, dataset: b.jsonl}\n"                                                        \
    "mnli_validation: {splits: {m: m.tsv}, limit: 5, label_order: [NEUTRAL, entailment, contradiction]}\n"

static config_set set;

static drover_status try_parse(const char *text, const config_options *options) {
    config_free(&set);
    return config_parse(test_path("my run.yaml"), text, strlen(text), options, &set, &test_err);
}

static const config *parse(const char *text) {
    ASSERT_OK(try_parse(text, NULL));
    return set.variants;
}

#define SETS(...)                                                                                            \
    .sets = (const char *[]){__VA_ARGS__}, .set_count = sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)

TEST(defaults_are_the_documented_ones) {
    const config *c =
        parse(STAGES "precision_sweep: {}\nmnli_validation: {splits: {m: hf://datasets/a/b/c}}\n");
    const config_stage *stage = c->stages.items;
    ck_assert_str_eq(c->experiment.output_dir, "runs/my_run");
    ck_assert_uint_eq(c->experiment.seed, 42);
    ck_assert_str_eq(stage->dataset->path, test_path("a.jsonl"));
    ck_assert(stage->training.learning_rate == 2e-4 && stage->training.shuffle &&
              stage->training.max_length == 256);
    ck_assert(stage->adapter_config.r == 8 && stage->adapter_config.lora_alpha == 16);
    ck_assert(c->sweep->precisions.count == 3 && c->sweep->precisions.items[2] == DROVER_PRECISION_FP16);
    ck_assert_str_eq(c->sweep->models.items[0].source, "org/model");
    ck_assert_uint_eq(c->sweep->seq2seq.hidden_size, 512);
    ck_assert_str_eq(c->validation->targets.items[0].name, "a");
    ck_assert_str_eq(c->validation->splits.items[0].dataset.path, "hf://datasets/a/b/c");
    ck_assert(config_given(c, &stage->name) && !config_given(c, &stage->training.batch_size));
    ASSERT_CONTAINS(config_where(c, &stage->dataset->path), "my run.yaml:4");
}

TEST(values_are_read_by_the_type_of_their_key) {
    const config *c = parse(
        STAGES "  training: {learning_rate: 1e-4, weight_decay: 1.0e4, max_steps: 1_000, warmup_steps: 0.1}\n"
               "- {name: no, dataset: b, training: {batch_size: '2', shuffle: no}}\n");
    const config_training *t = &c->stages.items[0].training;
    ck_assert(t->learning_rate == 1e-4 && t->weight_decay == 1e4 && t->max_steps == 1000);
    ck_assert(t->warmup_ratio == 0.1 && t->warmup_steps == 0);
    ck_assert_str_eq(c->stages.items[1].name, "no");
    t = &c->stages.items[1].training;
    ck_assert(!t->shuffle && t->micro_batch_size == 2);
}

TEST(anchors_and_merge_keys_follow_yaml) {
    const config *c = parse(
        "common: &one {batch_size: 2, max_length: 20}\nx-more: &two {batch_size: 3, save_steps: 7}\n" STAGES
        "  training: {max_length: 30, <<: [*one, *two]}\n");
    const config_training *t = &c->stages.items[0].training;
    ck_assert(t->batch_size == 2 && t->max_length == 30 && t->save_steps == 7);
}

static const char *const refused[][2] = {
    {"", "yaml:1: the config is empty"},
    {BASE, "there is no work to do"},
    {STAGES "  training: {learning_rat: 1}\n",
     "yaml:5: unknown key 'learning_rat' in training; the nearest known key is 'learning_rate'"},
    {STAGES "  training: {lr: 1}\n", "'learning_rate'"},
    {STAGES "  learning_rate: 1\n", "(or move it under training)"},
    {"progresive_stages: &s []\nprecision_sweep: {models: *s}\n", "yaml:1: unknown key 'progresive_stages'"},
    {STAGES "  training: {learning_rate: 1e-4x}\n", "yaml:5: learning_rate must be a number, not '1e-4x'"},
    {STAGES "  training: {learning_rate: .nan}\n", "must be a number"},
    {STAGES "  training: {batch_size: 0}\n", "batch_size must be at least 1"},
    {STAGES "  training: {batch_size: 1.5}\n", "whole number"},
    {STAGES "  training: {batch_size: [1, 2]}\n", "use grid"},
    {STAGES "  training: {keep_best: true}\n", "yaml:5: eval_steps, early stopping and keep_best need"},
    {STAGES "  adapter_config: {lora_dropout: 1}\n", "must be below 1"},
    {STAGES "  eval_dataset: {path: e, chat_template_kwargs: {add_generation_prompt: true}}\n",
     "yaml:5: chat_template_kwargs cannot hold add_generation_prompt"},
    {STAGES "  task: classify\n  eval_dataset: {path: e, parse_arguments: true}\n",
     "yaml:6: parse_arguments is not for task: classify"},
    {STAGES "  task: nli\n", "task must be causal_lm"},
    {STAGES "  name: b\n", "yaml:5: 'name' is given twice"},
    {STAGES "  eval_dataset: {path: e, prompt: {q}}\n", "in quotes"},
    {STAGES "  eval_dataset: {limit: 3}\n", "eval_dataset needs the key 'path'"},
    {STAGES "  mode: continue\n", "yaml:5: the first stage has no adapter"},
    {STAGES SECOND "  mode: continue\n  adapter_config: {r: 4}\n",
     "yaml:8: this stage continues the adapter of 'a'"},
    {STAGES SECOND "  mode: continue\n  init_adapter: x\n", "cannot have an init_adapter"},
    {STAGES "- {name: a, dataset: b}\n", "is also called 'a'"},
    {STAGES "- {name: ../up, dataset: b}\n", "cannot be a name"},
    {STAGES "- {name: b}\n", "yaml:5: the stage 'b' needs the key 'dataset'"},
    {STAGES "\ttask: mnli\n", "never tabs"},
    {STAGES "  task:\xc2\xa0mnli\n  mode: stack\n", "yaml:5: invalid YAML: a no-break space"},
    {STAGES "  training: {warmup_steps: 0.1, warmup_ratio: 0.2}\n", "not both"},
    {STAGES "---\n" BASE, "a second YAML document"},
    {STAGES "  training: *none\n", "*none refers to no anchor"},
    {STAGES "  training: &loop {<<: *loop}\n", "*loop refers to no anchor"},
    {STAGES "  task: !!python/object:os.system x\n", "is not supported"},
    {STAGES "grid: {experiment.seed: 3}\n", "must be a list of values"},
    {STAGES "grid: {experiment.sed: [3]}\n", "yaml:5: unknown key 'sed'"},
    {STAGES "grid: {progressive_stages.1.task: [mnli]}\n", "has no item '1'; it has 1"},
    {"precision_sweep: {}\n", "needs experiment.base_model"},
    {BASE "precision_sweep: {precisions: [fp32, float32]}\n", "twice"},
    {BASE "precision_sweep: {workloads: [command]}\n", "needs the key 'command'"},
    {BASE "mnli_validation: {splits: {m: a}, precisions: [pure_bf16]}\n",
     "fp32, bf16, fp16, int8, int16 or int4"},
    {BASE "mnli_validation: {splits: {m: a}, label_order: [neutral]}\n", "once each"},
};

TEST_LOOP(a_bad_config_is_refused_with_its_line_and_cause, ARRAY_COUNT(refused)) {
    ASSERT_ERROR(try_parse(refused[_i][0], NULL), DROVER_ERROR_INPUT, refused[_i][1]);
    ck_assert_ptr_null(set.memory);
}

TEST(expansion_nesting_and_grids_are_limited) {
    buffer text = {0};
    buffer_append_text(&text, "x-0: &a0 [1, 1]\n");
    for (int i = 1; i < 25; i++)
        buffer_printf(&text, "x-%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1);
    ASSERT_ERROR(try_parse(text.data, NULL), DROVER_ERROR_INPUT, "once its aliases are expanded");
    memset(text.data, '[', text.size);
    ASSERT_ERROR(try_parse(text.data, NULL), DROVER_ERROR_INPUT, "nested more than 32");
    buffer_resize(&text, 0);
    buffer_append_text(&text, STAGES "grid:\n");
    for (int i = 0; i < 70; i++)
        buffer_printf(&text, "  k%d: [1, 2]\n", i);
    ASSERT_ERROR(try_parse(text.data, NULL), DROVER_ERROR_INPUT, "more than 1024 variants");
    buffer_resize(&text, 0);
    buffer_printf(&text, BASE "presets: {p: {progressive_stages.*.dataset: '%900000s'}}\n", "");
    buffer_append_text(&text, "progressive_stages: [{}, {}, {}, {}, {}, {}, {}, {}]");
    ASSERT_ERROR(try_parse(text.data, &(config_options){.preset = "p"}), DROVER_ERROR_INPUT, "too large");
    buffer_free(&text);
}

TEST(a_preset_applies_before_sets_and_neither_reaches_through_an_alias) {
    const char *text =
        STAGES "  training: &t {batch_size: 2, max_length: 9}\n" SECOND "  training: *t\n"
               "presets:\n  quick: {experiment: {seed: 1}, progressive_stages.*.training.max_steps: 3}\n";
    ASSERT_OK(try_parse(text, &(config_options){.preset = "quick",
                                                SETS("progressive_stages.b.training.max_steps=4",
                                                     "progressive_stages.0.training.batch_size=null")}));
    const config_stage *stages = set.variants->stages.items;
    ck_assert(set.variants->experiment.seed == 1 && set.variants->experiment.base_model.name);
    ck_assert(stages[0].training.max_steps == 3 && stages[1].training.max_steps == 4);
    ck_assert(stages[0].training.batch_size == 8 && stages[1].training.batch_size == 2);
    ASSERT_ERROR(try_parse(text, &(config_options){.preset = "quik"}), DROVER_ERROR_INPUT,
                 "the nearest is 'quick'");
    ASSERT_ERROR(try_parse(text, &(config_options){SETS("experiment.seed=x")}), DROVER_ERROR_INPUT,
                 "--set experiment.seed: seed must be");
}

TEST(set_takes_text_as_typed_and_paths_from_the_current_folder) {
    ck_assert_int_eq(chdir("/"), 0);
    ASSERT_OK(try_parse(
        STAGES SECOND,
        &(config_options){SETS(
            "progressive_stages.0.dataset.prompt=Q: {q} # A:", "progressive_stages.0.dataset.completion= {a}",
            "progressive_stages.1.dataset=data/b.csv", "precision_sweep.precisions=fp32,int8",
            "precision_sweep.threads=[1, 2]", "grid.experiment.seed=[1, 2]")}));
    const config *c = set.variants;
    ck_assert_str_eq(c->stages.items[0].dataset->path, test_path("a.jsonl"));
    ck_assert_str_eq(c->stages.items[0].dataset->prompt, "Q: {q} # A:");
    ck_assert_str_eq(c->stages.items[0].dataset->completion, " {a}");
    ck_assert_str_eq(c->stages.items[1].dataset->path, "/data/b.csv");
    ck_assert(c->sweep->precisions.items[1] == DROVER_PRECISION_INT8 && c->sweep->threads.count == 2 &&
              set.count == 2);
}

TEST(a_model_is_a_folder_if_there_is_one_but_a_stage_comes_first) {
    test_write("org/model/config.json", "{}");
    test_write("a/config.json", "{}");
    const config *c = parse(STAGES "mnli_validation: {splits: {m: m}, targets: [a, ./a]}\n");
    ck_assert_str_eq(c->experiment.base_model.source, test_path("org/model"));
    ck_assert_str_eq(c->validation->targets.items[0].source, "a");
    ck_assert_str_eq(c->validation->targets.items[1].source, test_path("a"));
}

#define GRID                                                                                                 \
    STAGES "grid:\n  progressive_stages.0.training.batch_size: [2, 16]\n"                                    \
           "  progressive_stages.0.training.learning_rate: [1e-4]\n  progressive_stages.0.dataset.path: "    \
           "[x/d.csv, e.csv]\n"

TEST(a_grid_gives_each_combination_once) {
    const config *c = parse(GRID);
    ck_assert_uint_eq(set.count, 4);
    ck_assert_str_eq(c[1].variant, "batch_size-2_learning_rate-1e-4_path-e.csv");
    ck_assert_str_eq(c[2].grid.items[1].value.json, "0.0001");
    ck_assert_str_eq(c[2].stages.items[0].dataset->path, test_path("x/d.csv"));
    ck_assert(c[0].stages.items[0].training.micro_batch_size == 2 &&
              c[3].stages.items[0].training.micro_batch_size == 8);
}

TEST_LOOP(resolved_yaml_gives_the_same_run_from_another_folder, 2) {
    parse(_i ? GRID : EVERYTHING);
    config_set again;
    ASSERT_OK(
        config_load(test_write("out/config.resolved.yaml", set.resolved_yaml), NULL, &again, &test_err));
    ck_assert_uint_eq(again.count, set.count);
    for (size_t i = 0; i < set.count; i++) {
        ck_assert_str_eq(again.variants[i].resolved_yaml, set.variants[i].resolved_yaml);
        ck_assert_pstr_eq(again.variants[i].variant, set.variants[i].variant);
    }
    ck_assert_pstr_eq(again.variants->stages.items[0].dataset->prompt,
                      set.variants->stages.items[0].dataset->prompt);
    ASSERT_CONTAINS(set.resolved_yaml, _i ? "[2, 16]" : "learning_rate: 1.0e-05\n");
    config_free(&again);
}

TEST(resolved_yaml_keeps_the_types_of_free_values) {
    static const char VARIABLES[] =
        "{\"a\": false, \"b\": true, \"c\": \"no\", \"d\": \"007\", \"e\": 0.001, \"f\": null}";
    parse(
        STAGES
        "  eval_dataset: {path: e, chat_template_kwargs: {a: no, b: On, c: 'no', d: 007, e: 1e-3, f: ~}}\n");
    ck_assert_str_eq(set.variants->stages.items[0].eval_dataset->chat_variables, VARIABLES);
    char *resolved = strdup(set.resolved_yaml);
    ck_assert_str_eq(parse(resolved)->stages.items[0].eval_dataset->chat_variables, VARIABLES);
    free(resolved);
}

TEST(an_adapter_config_has_one_canonical_text) {
    const config *c = parse(EVERYTHING);
    ck_assert_str_eq(
        c->stages.items[1].adapter_config.json,
        "{\"peft_type\": \"LORA\", \"r\": 8, \"lora_alpha\": 16, \"lora_dropout\": 0, \"use_rslora\": false, "
        "\"init_lora_weights\": true, \"target_modules\": [\"a\", \"b\"], \"rank_pattern\": {\"h\\\\.1\": "
        "2}, "
        "\"layers_to_transform\": [0, 1]}");
    const config_value *values = c->sweep->command->parameters.items[0].values.items;
    ck_assert(!strcmp(values[0].json, "1000") && !strcmp(values[1].json, "\"7\"") &&
              !strcmp(values[2].json, "true"));
}

TEST(lenient_loading_needs_no_dataset) {
    ASSERT_OK(try_parse(BASE "progressive_stages: [{name: a, adapter_config: {r: 2}}]",
                        &(config_options){.lenient = true}));
    ck_assert_uint_eq(set.variants->stages.items[0].adapter_config.r, 2);
}

TEST(the_schema_has_the_keys_of_the_parser) {
    json_t *schema = config_schema();
    json_int_t rank = 0;
    ck_assert_int_eq(json_unpack(schema, "{s{s{s{s{s{s{s{sI}}}}}}}}", "properties", "progressive_stages",
                                 "items", "properties", "adapter_config", "properties", "r", "default",
                                 &rank),
                     0);
    ck_assert_int_eq(rank, 8);
    json_decref(schema);
}

TEST(every_failed_allocation_is_reported) {
    const char *path = test_write("run.yaml", EVERYTHING
                                  "grid: {experiment.seed: [1, 2]}\npresets: {p: {experiment: {seed: 3}}}");
    config_options options = {.preset = "p", SETS("precision_sweep.threads=1,2")};
    for (size_t n = 0;; n++) {
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = config_load(path, &options, &set, &test_err);
        bool failed = fault_disarm();
        ck_assert_msg(status == (failed ? DROVER_ERROR_MEMORY : DROVER_OK), "%zu: %s", n, test_err.message);
        if (!failed)
            break;
    }
}
