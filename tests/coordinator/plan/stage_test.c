#include "coordinator/plan/plan.h"
#include "proto/conventions.h"
#include "tests/support/test.h"

enum { STAGES = 2 };

static Drover__EvaluationJob *new_rows(arena *memory, const Drover__StageJob *stage, uint32_t rows) {
    Drover__EvaluationJob *job = CODEC_NEW(memory, EvaluationJob, evaluation_job);
    job->model = stage->model;
    job->examples = stage->examples;
    job->rows = rows;
    return job;
}

/* Two stages. The second has an eval_dataset of two shards, and one sample. */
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
    Drover__EvaluationSpec *scored = all->stages[1]->evaluation =
        CODEC_NEW(memory, EvaluationSpec, evaluation_spec);
    scored->loss = new_rows(memory, all->stages[1]->job, EVALUATION_LOSS_ROWS + 1);
    scored->replies = new_rows(memory, all->stages[1]->job, 1);
    scored->texts = scored->loss->examples;
    scored->samples = 1;

    Drover__Submission *submission = CODEC_NEW(memory, Submission, submission);
    submission->variants = ARENA_NEW(memory, Drover__Variant *, 1);
    submission->variants[submission->n_variants++] = CODEC_NEW(memory, Variant, variant);
    submission->variants[0]->stages = all;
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
        if (job->kind_case == DROVER__JOB__KIND_EVALUATION)
            buffer_printf(&text, " %u+%u", job->evaluation->first_row, job->evaluation->rows);
        for (size_t j = 0; j < job->n_parents; j++)
            buffer_printf(&text, " < %s", plan.jobs[job->parents[j]]->name);
        buffer_append_byte(&text, '\n');
    }
    ck_assert_str_eq(text.data, "train a\n"
                                "train b < train a\n"
                                "loss of base on b #1 0+128\n"
                                "loss of base on b #2 128+1\n"
                                "loss of a on b #1 0+128 < train a\n"
                                "loss of a on b #2 128+1 < train a\n"
                                "replies of a on b #1 0+1 < train a\n"
                                "loss of b on b #1 0+128 < train b\n"
                                "loss of b on b #2 128+1 < train b\n"
                                "replies of b on b #1 0+1 < train b\n");
    buffer_free(&text);
    plan_free(&plan);
    arena_free(&memory);
}

TEST_LOOP(a_malformed_stage_is_refused, 6) {
    arena memory = {0};
    Drover__Submission *submission = two_stages(&memory);
    Drover__StageSpec *stage = submission->variants[0]->stages->stages[1];
    switch (_i) {
    case 0: stage->name = arena_strdup(&memory, "../b"); break;
    case 1: stage->job = NULL; break;
    case 2: stage->job->model->folder = NULL; break;
    case 3: stage->evaluation->loss = NULL; break;
    case 4: stage->evaluation->replies = NULL; break;
    default: stage->evaluation->samples = 2; break;
    }
    job_plan plan;
    ASSERT_ERROR(plan_make(submission, NULL, 0, &plan, &test_err), DROVER_ERROR_INPUT,
                 "stage 2 is malformed");
    arena_free(&memory);
}
