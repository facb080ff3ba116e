#include "common/remote.h"

#include "common/text.h"

static const remote_reader *current;

void remote_set_reader(const remote_reader *reader) {
    current = reader;
}

const remote_reader *remote_reader_for(const char *path) {
    return text_starts_with(path, REMOTE_PREFIX) ? current : NULL;
}
