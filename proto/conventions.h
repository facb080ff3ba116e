/* What the client, the planner, the workers and the aggregator must agree on, beyond the messages. */
#ifndef DROVER_PROTO_CONVENTIONS_H
#define DROVER_PROTO_CONVENTIONS_H

/* The rows in a shard of a stage's eval_dataset: fixed, so that its key does not depend on the workers. */
enum { EVALUATION_LOSS_ROWS = 128, EVALUATION_REPLY_ROWS = 32 };

/* The pairs in a shard of a DPO stage's reference, unless that would make more shards than this. */
enum { PREFERENCE_SHARD_PAIRS = 64, PREFERENCE_MAX_SHARDS = 1024 };

/* The place of a RequestJob's role. A stage's has only its index. */
enum { REQUESTS_SCORING, REQUESTS_PRECISION, REQUESTS_SHARD, REQUESTS_PLACES };

/* Among a stage's files: the transformers folder that replaces the base, once a stage has tuned that in full,
 * and the PEFT folder of all the stages since. */
#define STAGE_MODEL_PREFIX "model/"
#define STAGE_ADAPTER_PREFIX "adapter/"
/* The files that take the place of the base's, once tokens have been added. */
#define STAGE_TOKENIZER_PREFIX "tokenizer/"

#endif
