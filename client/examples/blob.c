#include "client/examples/blob.h"

drover_status preparer_add_examples(preparer *p, const examples *set, Drover__Blob **blob,
                                    drover_error *err) {
    Drover__Examples message = DROVER__EXAMPLES__INIT;
    message.tokens = set->tokens;
    message.n_tokens = set->token_count;
    message.lengths = set->lengths;
    message.n_lengths = set->count;
    message.flags = (ProtobufCBinaryData){set->flags ? set->token_count : 0, set->flags};
    message.labels = set->labels;
    message.n_labels = set->labels ? set->count : 0;
    message.targets = (float *)set->labelling.targets;
    message.n_targets = set->labelling.targets ? set->count * set->labelling.classes.count : 0;
    return preparer_add_message(p, &message.base, blob, err);
}
