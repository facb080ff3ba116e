#include "client/prepare/revision.h"

#include "client/program.h"
#include "common/text.h"

/* Its answer as valid text, or "" if it fails. It takes no lock and starts no hook, so it changes nothing. */
static char *ask_git(const char *folder, arena *memory, const char *command, const char *first,
                     const char *second) {
    const char *argv[] = {
        "git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder, command, first, second,
        NULL};
    buffer answer = {0}, text = {0};
    drover_error ignored;
    if (program_ask(argv, &answer, &ignored) == DROVER_OK)
        text_append_utf8(&text, buffer_text(&answer), answer.size);
    char *kept = arena_strdup(memory, buffer_text(&text));
    buffer_free(&answer);
    buffer_free(&text);
    return kept ? kept : "";
}

void prepare_revision(const char *folder, arena *memory, Drover__Submission *submission) {
    submission->git_commit = ask_git(folder, memory, "rev-parse", "--verify", "HEAD");
    if (!*submission->git_commit)
        return;
    submission->git_tag = ask_git(folder, memory, "describe", "--tags", "--exact-match");
    submission->git_dirty = *ask_git(folder, memory, "status", "--porcelain", "--untracked-files=no") != '\0';
}
