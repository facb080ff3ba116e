/* How the evaluations of stage.proto are divided, which the client, the planner and the aggregator share. */
#ifndef DROVER_PROTO_EVALUATION_SHARDS_H
#define DROVER_PROTO_EVALUATION_SHARDS_H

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

#endif
