/* What the client, the planner, the workers and the aggregator must agree on, beyond the messages. */
#ifndef DROVER_PROTO_CONVENTIONS_H
#define DROVER_PROTO_CONVENTIONS_H

/* Fixed, so that a shard's key does not depend on the workers. */
enum { EVALUATION_LOSS_ROWS = 128, EVALUATION_REPLY_ROWS = 32 };

/* The place of an evaluation job's role. A stage's has only its index. */
enum {
    EVALUATION_AFTER,   /* The stages that the model has had: 0 for the base. */
    EVALUATION_DATASET, /* The stage whose eval_dataset it is. */
    EVALUATION_REPLIES, /* 1 for replies, 0 for loss. */
    EVALUATION_SHARD,
    EVALUATION_PLACES,
};

/* The place of a validation job's role. */
enum { VALIDATION_TARGET, VALIDATION_SPLIT, VALIDATION_PRECISION, VALIDATION_SHARD, VALIDATION_PLACES };

/* Among a stage's files, the PEFT folder that works alone on the base. */
#define STAGE_ADAPTER_PREFIX "adapter/"

#endif
