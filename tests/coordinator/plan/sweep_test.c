#include "coordinator/plan/plan.h"
#include "tests/support/test.h"

#define PLACEMENT(name) DROVER__SWEEP_SPEC__PLACEMENT__##name

static arena memory;
static job_plan plan;
static Drover__WorkerInfo *workers[3];
static size_t worker_count;

static void connect_worker(char *name, char *cpu, uint32_t threads, uint64_t memory_bytes) {
    Drover__WorkerInfo *worker = workers[worker_count++] = CODEC_NEW(&memory, WorkerInfo, worker_info);
    worker->name = name;
    worker->cpu = cpu;
    worker->threads = threads;
    worker->memory_bytes = memory_bytes;
}

static void connect_three(void) {
    connect_worker("a", "Zen", 2, 1000);
    connect_worker("b", "Zen", 8, 1000);
    connect_worker("c", "Graviton", 4, 1000);
}

/* One case in fp32, bf16, fp16 and int8, which need 400, 200, 200 and 100 bytes. */
static Drover__SweepSpec *make_sweep(Drover__SweepSpec__Placement placement, uint32_t threads) {
    Drover__SweepCase *work = CODEC_NEW(&memory, SweepCase, sweep_case);
    work->precisions = ARENA_NEW(&memory, Drover__SweepPrecision *, 4);
    for (int i = 0; i < 4; i++) {
        Drover__SweepPrecision *precision = CODEC_NEW(&memory, SweepPrecision, sweep_precision);
        precision->precision = (Drover__Precision)i;
        precision->memory_bytes = (uint64_t[]){400, 200, 200, 100}[i];
        precision->reported = true;
        work->precisions[work->n_precisions++] = precision;
    }
    Drover__SweepSpec *spec = CODEC_NEW(&memory, SweepSpec, sweep_spec);
    spec->cases = ARENA_NEW(&memory, Drover__SweepCase *, 1);
    spec->cases[0] = work;
    spec->threads = arena_copy(&memory, &threads, sizeof threads);
    spec->backends = ARENA_NEW(&memory, Drover__Backend, 1);
    spec->n_cases = spec->n_threads = spec->n_backends = 1;
    spec->rounds = CODEC_NEW(&memory, SweepRounds, sweep_rounds);
    spec->bounds = CODEC_NEW(&memory, SweepBounds, sweep_bounds);
    spec->placement = placement;
    return spec;
}

static drover_status split(Drover__SweepSpec *spec) {
    Drover__Variant variant = DROVER__VARIANT__INIT;
    variant.sweep = spec;
    Drover__Submission submission = DROVER__SUBMISSION__INIT;
    submission.variants = (Drover__Variant *[]){&variant};
    submission.n_variants = 1;
    plan_free(&plan);
    return plan_make(&submission, (const Drover__WorkerInfo *const *)workers, worker_count, &plan, &test_err);
}

TEST(precisions_share_one_job_that_has_its_host_to_itself) {
    ASSERT_OK(split(make_sweep(PLACEMENT(ANY), 2)));
    ck_assert_uint_eq(plan.count, 1);
    const Drover__Job *job = plan.jobs[0];
    ck_assert_uint_eq(job->sweep->n_settings, 4);
    ck_assert(job->needs->exclusive && !job->cacheable && !job->may_duplicate);
    ck_assert_uint_eq(job->needs->threads, 2);
    ck_assert_uint_eq(job->needs->memory_bytes, 900);
}

TEST(each_cpu_model_gets_one_job) {
    connect_three();
    ASSERT_OK(split(make_sweep(PLACEMENT(EACH_CPU_MODEL), 0)));
    ck_assert_uint_eq(plan.count, 2);
    ck_assert_uint_eq(plan.jobs[0]->n_roles, 1);
    ck_assert_str_eq(plan.jobs[0]->needs->cpu, "Zen");
    ck_assert_str_eq(plan.jobs[0]->needs->worker, "");
    ck_assert_str_eq(plan.jobs[1]->needs->cpu, "Graviton");
}

/* As workers on one machine do by default. A second role would report one timing twice. */
TEST(workers_that_share_a_name_are_one_place) {
    connect_worker("node", "Zen", 2, 1000);
    connect_worker("node", "Zen", 2, 1000);
    ASSERT_OK(split(make_sweep(PLACEMENT(EVERY_WORKER), 2)));
    ck_assert(plan.count == 1 && plan.jobs[0]->n_roles == 1);
}

TEST(every_worker_that_has_the_threads_gets_one_job) {
    connect_three();
    ASSERT_OK(split(make_sweep(PLACEMENT(EVERY_WORKER), 4)));
    ck_assert_uint_eq(plan.count, 2);
    ck_assert_str_eq(plan.jobs[0]->needs->worker, "b");
    ck_assert_str_eq(plan.jobs[1]->needs->worker, "c");
}

TEST(a_placement_that_finds_no_worker_is_refused) {
    ASSERT_ERROR(split(make_sweep(PLACEMENT(EVERY_WORKER), 0)), DROVER_ERROR_INPUT, "there are none");
    connect_three();
    ASSERT_ERROR(split(make_sweep(PLACEMENT(EACH_CPU_MODEL), 16)), DROVER_ERROR_INPUT, "none has 16 threads");
}

TEST(settings_that_do_not_fit_together_go_to_parts_that_each_have_fp32) {
    connect_worker("small", "Zen", 2, 700);
    ASSERT_OK(split(make_sweep(PLACEMENT(ANY), 0)));
    ck_assert_uint_eq(plan.count, 2);
    for (size_t i = 0; i < 2; i++) {
        const Drover__SweepJob *part = plan.jobs[i]->sweep;
        ck_assert_uint_le(plan.jobs[i]->needs->memory_bytes, 700);
        ck_assert_uint_eq(part->n_settings, 2 + i);
        ck_assert_int_eq(part->settings[0]->precision, DROVER__PRECISION__PRECISION_FP32);
        ck_assert_int_eq(part->settings[0]->reported, i == 0);
    }
}
