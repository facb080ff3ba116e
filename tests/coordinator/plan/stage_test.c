#include "coordinator/plan/plan.h"
#include "tests/support/test.h"

enum { STAGES = 2 };

/* One task of three rows with two requests each, in two shards, for the base and after each stage. */
static Drover__TasksSpec *new_tasks(arena *memory, const Drover__StageJob *stage) {
    static uint32_t twos[] = {2, 2, 2};
    Drover__TasksSpec *spec = CODEC_NEW(memory, TasksSpec, tasks_spec);
    spec->tasks = ARENA_NEW(memory, Drover__Task *, 1);
    Drover__Task *task = spec->tasks[spec->n_tasks++] = CODEC_NEW(memory, Task, task);
    task->name = "b";
    task->section = DROVER__TASK_SECTION__TASK_SECTION_STAGE;
    task->rows = stage->examples;
    task->row_count = 3;
    spec->targets = ARENA_NEW(memory, Drover__TaskTarget *, STAGES + 1);
    spec->scorings = ARENA_NEW(memory, Drover__Scoring *, STAGES + 1);
    for (uint32_t i = 0; i <= STAGES; i++) {
        Drover__TaskTarget *target = spec->targets[spec->n_targets++] =
            CODEC_NEW(memory, TaskTarget, task_target);
        target->name = (char *[]){"base", "a", "b"}[i];
        target->model = stage->model->folder;
        target->stage = i;
        Drover__Scoring *scoring = spec->scorings[spec->n_scorings++] = CODEC_NEW(memory, Scoring, scoring);
        scoring->target = i;
        scoring->requests = CODEC_NEW(memory, Requests, requests);
        scoring->requests->examples = stage->examples;
        scoring->precisions = ARENA_NEW(memory, Drover__Precision, scoring->n_precisions = 1);
        scoring->memory_bytes = ARENA_NEW(memory, uint64_t, scoring->n_memory_bytes = 1);
        scoring->costs = scoring->request_counts = twos;
        scoring->n_costs = scoring->n_request_counts = 3;
        scoring->shard_rows = 2;
    }
    return spec;
}

static Drover__Submission *two_stages(arena *memory) {
    Drover__StagesSpec *all = CODEC_NEW(memory, StagesSpec, stages_spec);
    all->score_base = true;
    all->stages = ARENA_NEW(memory, Drover__StageSpec *, STAGES);
    for (; all->n_stages < STAGES; all->n_stages++) {
        Drover__StageSpec *stage = all->stages[all->n_stages] = CODEC_NEW(memory, StageSpec, stage_spec);
        stage->name = arena_printf(memory, "%c", 'a' + (int)all->n_stages);
        stage->job = CODEC_NEW(memory, StageJob, stage_job);
        stage->job->model = CODEC_NEW(memory, Model, model);
        stage->job->model->folder = CODEC_NEW(memory, Folder, folder);
        stage->job->examples = codec_new_blob(memory, &(hash256){{1}}, 1);
    }

    Drover__Submission *submission = CODEC_NEW(memory, Submission, submission);
    submission->variants = ARENA_NEW(memory, Drover__Variant *, 1);
    submission->variants[submission->n_variants++] = CODEC_NEW(memory, Variant, variant);
    submission->variants[0]->stages = all;
    submission->variants[0]->evaluation = new_tasks(memory, all->stages[0]->job);
    return submission;
}

TEST(no_stage_waits_for_an_evaluation) {
    arena memory = {0};
    job_plan plan;
    ASSERT_OK(plan_make(two_stages(&memory), NULL, 0, &plan, &test_err));
    buffer text = {0};
    for (size_t i = 0; i < plan.count; i++) {
        const Drover__Job *job = plan.jobs[i];
        buffer_append_text(&text, job->name);
        if (job->kind_case == DROVER__JOB__KIND_REQUESTS)
            buffer_printf(&text, " %u+%zu", job->requests->numbers[0], job->requests->n_numbers);
        for (size_t j = 0; j < job->n_parents; j++)
            buffer_printf(&text, " < %s", plan.jobs[job->parents[j]]->name);
        buffer_append_byte(&text, '\n');
    }
    ck_assert_str_eq(text.data, "train a\n"
                                "train b < train a\n"
                                "loss of base on b #1 0+4\n"
                                "loss of base on b #2 4+2\n"
                                "loss of a on b #1 0+4 < train a\n"
                                "loss of a on b #2 4+2 < train a\n"
                                "loss of b on b #1 0+4 < train b\n"
                                "loss of b on b #2 4+2 < train b\n");
    buffer_free(&text);
    plan_free(&plan);
    arena_free(&memory);
}

TEST_LOOP(a_malformed_stage_or_task_is_refused, 8) {
    arena memory = {0};
    Drover__Submission *submission = two_stages(&memory);
    Drover__StageSpec *stage = submission->variants[0]->stages->stages[1];
    Drover__TasksSpec *tasks = submission->variants[0]->evaluation;
    switch (_i) {
    case 0: stage->name = arena_strdup(&memory, "../b"); break;
    case 1: stage->job = NULL; break;
    case 2: stage->job->model->folder = NULL; break;
    case 3: tasks->targets[1]->stage = STAGES + 1; break;
    case 4: tasks->tasks[0]->name = "../b"; break;
    case 5: tasks->scorings[1]->task = 1; break;
    case 6: tasks->scorings[1]->n_request_counts = 2; break;
    default: tasks->scorings[1]->requests = NULL; break;
    }
    job_plan plan;
    ASSERT_ERROR(plan_make(submission, NULL, 0, &plan, &test_err), DROVER_ERROR_INPUT,
                 _i < 3 ? "stage 2 is malformed" : "is malformed");
    arena_free(&memory);
}
