/* A captain's requests to a member that holds a frozen slice and one that trains. Each has a byte that gives
 * its length in words. */
#include <drover/team.h>
#include <stdlib.h>
#include <string.h>

#include "engine/tensor/team/requests.h"
#include "tests/fuzz/fuzz.h"

static void ask(drover_member *member, team_request header, const void *payload, size_t size) {
    char *request = malloc(sizeof header + size);
    if (!request)
        abort();
    memcpy(request, &header, sizeof header);
    memcpy(request + sizeof header, payload, size);
    const void *reply;
    drover_error err;
    (void)drover_member_answer(member, request, sizeof header + size, &reply, &size, &err);
    free(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static drover_context *context;
    drover_member *member;
    drover_error err;
    if ((!context &&
         drover_context_create(&(drover_context_options){.threads = 1}, &context, &err) != DROVER_OK) ||
        drover_member_create(context, NULL, &member, &err) != DROVER_OK)
        abort();
    ask(member, (team_request){.kind = TEAM_BEGIN}, &(team_plan){.size = 2, .matrices = 2},
        sizeof(team_plan));
    for (uint32_t i = 0; i < 2; i++)
        ask(member, (team_request){TEAM_HOLD, .matrix = i}, &(team_slice){.rows = 3, .cols = 2, .trains = i},
            sizeof(team_slice));
    for (team_request header; size > sizeof header;) {
        size_t left = size - 1 - sizeof header, wanted = data[0] * sizeof(float);
        size_t length = wanted < left ? wanted : left;
        memcpy(&header, data + 1, sizeof header);
        if (header.kind != TEAM_BEGIN) /* A new plan could rightly ask for any amount of memory. */
            ask(member, header, data + 1 + sizeof header, length);
        data += 1 + sizeof header + length;
        size = left - length;
    }
    drover_member_free(member);
    return 0;
}
