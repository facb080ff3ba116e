/* Finds every key that a config's sections lack, and says of each what was probably meant. */
#include <string.h>
#include <strings.h>

#include "client/config/foreign.h"
#include "client/config/loader.h"
#include "common/log.h"
#include "common/text.h"

#define MAX_REPORTED 200

typedef struct {
    config_loader *l;
    size_t count; /* The last is in l->err. */
} findings;

void config_nearest_try(config_nearest *nearest, const char *candidate) {
    const char *word = nearest->word;
    size_t distance = strcasecmp(word, candidate) == 0 ? 0 : text_edit_distance(word, candidate);
    if (distance > 2 && strlen(word) > 3 && strlen(candidate) > 3 &&
        (strstr(candidate, word) || strstr(word, candidate)))
        distance = 2;
    if (!nearest->best || distance < nearest->distance)
        *nearest = (config_nearest){word, candidate, distance};
}

/* A key that is a slip away, or NULL. With `for_lender`, not one that a config could use before it was ours.
 */
static const char *near_key(const config_section *section, const char *word, bool for_lender) {
    config_nearest nearest = {.word = word};
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(section, i)); i++)
        if (!(for_lender && key->flags & KEY_MAY_LEND) && !(key->flags & KEY_OTHERS))
            config_nearest_try(&nearest, key->name);
    if (section == config_root_key.section) {
        config_nearest_try(&nearest, "grid");
        config_nearest_try(&nearest, "presets");
    }
    /* Two changes make nearly any short word of any other. */
    return nearest.distance <= (strlen(word) > 4 ? 2 : 1) ? nearest.best : NULL;
}

static const char *synonym(const config_section *section, const char *word) {
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(section, i)); i++)
        if (config_words_match(key->elsewhere, word))
            return key->name;
    return NULL;
}

/* The name of a section at or below `parent` that has this key, for one that is merely misplaced. */
static const char *find_home(const config_key *parent, const char *word) {
    const config_section *section = parent->item ? parent->item->section : parent->section;
    if (!section)
        return NULL;
    if (parent->name && config_find_key(section, word))
        return parent->name;
    const char *home = NULL;
    const config_key *key;
    for (size_t i = 0; !home && (key = config_section_key(section, i)); i++)
        home = find_home(key, word);
    return home;
}

/* Keys such as learning_rate and batch_size are far likelier a stage's than a sweep's. */
static const char *likeliest_home(const config_key *parent, const char *word) {
    const char *home = parent == &config_root_key ? NULL : find_home(parent, word);
    if (!home)
        home = find_home(config_find_key(config_root_key.section, "progressive_stages"), word);
    return home ? home : find_home(&config_root_key, word);
}

static bool is_let_be(const config_key *parent, const config_entry *entry) {
    const config_foreign_key *foreign = config_foreign_find(entry->key);
    const char *near = near_key(parent->section, entry->key, false);
    if (foreign && config_foreign_is_harmless(foreign, entry->value) &&
        (!near || text_edit_distance(entry->key, near) > 1))
        return true;
    /* An entry that only holds anchors passes, unless it may be a section with a slip in its name. */
    return parent == &config_root_key &&
           (config_words_match("grid presets $schema x-*", entry->key) ||
            (entry->lends_anchor && !near_key(parent->section, entry->key, true)));
}

/* From the surest explanation to the least. */
static void advise(const config_key *parent, const char *word, char *advice, size_t size) {
    const config_foreign_key *foreign = config_foreign_find(word);
    const char *near = near_key(parent->section, word, false), *home = likeliest_home(parent, word);
    /* A foreign key that only a wildcard matched may well be one of ours, mistyped or misplaced. */
    bool spelt_out = foreign && strstr(foreign->names, word);
    const char *same = spelt_out ? NULL : synonym(parent->section, word);
    if (near && !home && !spelt_out && text_edit_distance(word, near) <= 1)
        same = near;
    if (spelt_out || (foreign && !same && !home))
        snprintf(advice, size, "%s", foreign->advice);
    else if (!same && home)
        snprintf(advice, size, "it is not one of this section's (or move it under %s)", home);
    else if (same || (near && strlen(word) <= strlen(near) + 4))
        snprintf(advice, size, "the nearest known key is '%s'", same ? same : near);
    else
        snprintf(advice, size, "drover schema lists the keys%s",
                 parent == &config_root_key ? " (a key that only holds anchors may start with x-)" : "");
}

static void walk(findings *found, const config_key *key, const char *name, const config_node *node) {
    for (const config_entry *entry = node->entries; entry < node->entries + node->count; entry++) {
        if (key->item) {
            walk(found, key->item, config_item_name(key, name, entry), entry->value);
            continue;
        }
        if (!key->section || node->kind != NODE_MAP)
            return;
        const config_key *member = config_find_key(key->section, entry->key);
        if (member && !config_only_lends(member, entry))
            walk(found, member, member->name, entry->value);
        if (member || config_takes_others(key->section) || is_let_be(key, entry) ||
            ++found->count > MAX_REPORTED)
            continue;
        char advice[256];
        advise(key, entry->key, advice, sizeof advice);
        if (found->count > 1)
            log_error("%s", found->l->err->message);
        error_write(found->l->err, DROVER_ERROR_INPUT, "%s: unknown key '%.100s' in %s; %s", entry->where,
                    entry->key, name, advice);
    }
}

drover_status config_check_keys(config_loader *l, const config_node *root) {
    findings found = {.l = l};
    walk(&found, &config_root_key, "the config", root);
    if (found.count < 2)
        return found.count ? DROVER_ERROR_INPUT : DROVER_OK;
    log_error("%s", l->err->message);
    return error_input(l->err,
                       "%s has %zu unknown keys; docs/other-tools.md maps those of other tools to ours",
                       l->path, found.count);
}
