/* What can be settled only once every stage and task of a variant is known. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_FINISH_H
#define DROVER_CLIENT_PREPARE_EVALUATION_FINISH_H

#include "client/prepare/preparer.h"

/* For a variant with a TasksSpec. Leaves a stage's labelled rows only to the stages whose classifier has
 * their labels, and counts and warns of rows that a target also trains on. */
drover_status evaluation_finish(preparer *p, drover_error *err);

#endif
