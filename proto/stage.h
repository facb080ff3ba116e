/* What a stage's memory estimate and its leader must agree on. */
#ifndef DROVER_PROTO_STAGE_H
#define DROVER_PROTO_STAGE_H

/* The gradients that a leader holds in memory while an earlier one is missing. More wait on its disk. */
enum { STAGE_HELD_GRADIENTS = 4 };

#endif
