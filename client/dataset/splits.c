#include "client/dataset/splits.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "client/config/node.h"
#include "client/dataset/listing.h"
#include "common/file.h"
#include "common/text.h"

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* Of formats with as many files, the earlier is read. Arrow is here so that it can be refused by name. */
static const char *const ENDINGS[] = {".parquet", ".arrow", ".jsonl", ".ndjson", ".json",
                                      ".csv",     ".tsv",   ".tab",   ".txt",    ".raw"};
enum { FORMATS = ARRAY_COUNT(ENDINGS) };

typedef struct {
    arena *memory;
    split_choice *choice;
    const char *folder; /* Of the subset: "", or with a final slash. */
    drover_error *err;
} chooser;

static size_t format_of(const char *name) {
    static const char *const packed[] = {"", ".gz", ".zst", ".xz", ".bz2", ".zip"};
    size_t length = strlen(name);
    for (size_t format = 0; format < FORMATS; format++) {
        for (size_t i = 0; i < ARRAY_COUNT(packed); i++) {
            size_t own = strlen(ENDINGS[format]), all = own + strlen(packed[i]);
            if (length >= all && strncasecmp(name + length - all, ENDINGS[format], own) == 0 &&
                strcasecmp(name + length - all + own, packed[i]) == 0)
                return format;
        }
    }
    return FORMATS;
}

bool split_is_data_name(const char *name) {
    return format_of(name) < FORMATS;
}

static void add(config_strings *list, const char *name) {
    list->items[list->count++] = name;
}

static drover_status refuse_among(const chooser *c, const char *problem, const char *const *names,
                                  size_t count) {
    buffer list = {0};
    size_t shown = 0;
    for (; shown < count && list.size < 500; shown++)
        buffer_printf(&list, "%s%.60s", shown ? ", " : "", names[shown]);
    drover_status status = problem ? error_input(c->err, "%s: %s%s", problem, buffer_text(&list),
                                                 shown < count ? " and more" : "")
                                   : error_memory(c->err);
    buffer_free(&list);
    return status;
}

/* An evaluation never falls back on the training rows. */
static drover_status pick_split(const chooser *c, const char *const *splits, size_t count, size_t *picked) {
    const config_dataset *d = c->choice->dataset;
    const char *wanted = d->split ? d->split : count == 1 ? splits[0] : d->evaluates ? "" : "train";
    for (*picked = 0; *picked < count; ++*picked)
        if (strcmp(splits[*picked], wanted) == 0)
            return DROVER_OK;
    return refuse_among(c,
                        !d->split
                            ? "give the dataset one of these as its split"
                            : arena_printf(c->memory, "it has no split '%.100s'%s; it has", d->split,
                                           strchr(d->split, '[') ? " (take rows with offset and limit)" : ""),
                        splits, count);
}

/* ---- Splits by the names of files ---- */

static bool is_separator(char c) {
    return strchr("-._ /", c) || isdigit((unsigned char)c);
}

/* Whether the word stands apart in the name of the file, or else in that of a folder above it. */
static bool has_word(const char *name, const char *word, bool in_folder) {
    const char *file = path_name(name);
    for (const char *at = in_folder ? name : file; *word && (at = strstr(at, word)); at++)
        if ((at < file) == in_folder && (at == name || is_separator(at[-1])) &&
            is_separator(at[strlen(word)]))
            return true;
    return false;
}

typedef enum { BY_SHARD, BY_FOLDER, BY_FILE, ALL_TRAIN } naming;

/* NULL if the rule gives the file to none. The split that is asked for comes first, and may be any word. */
static const char *split_of(const chooser *c, const char *name, naming rule) {
    static const char *const words[][5] = {{"train", "training"},
                                           {"validation", "valid", "dev", "val"},
                                           {"test", "testing", "eval", "evaluation"}};
    const char *file = path_name(name), *asked = c->choice->dataset->split;
    if (rule == BY_SHARD) {
        const char *dash = strchr(file, '-');
        bool sharded = dash && fnmatch("-" FIVE_DIGITS "-of-" FIVE_DIGITS "*.*", dash, 0) == 0;
        return sharded && text_starts_with(name, "data/") && file == name + strlen("data/")
                   ? arena_copy(c->memory, file, (size_t)(dash - file))
                   : NULL;
    }
    if (rule == ALL_TRAIN)
        return "train";
    if (asked && has_word(name, asked, rule == BY_FOLDER))
        return asked;
    for (size_t split = 0; split < ARRAY_COUNT(words); split++)
        for (const char *const *word = words[split]; *word; word++)
            if (has_word(name, *word, rule == BY_FOLDER))
                return words[split][0];
    return NULL;
}

/* Under `format`, a folder without a known ending has nothing but data. */
static config_strings data_files(const chooser *c) {
    const split_choice *choice = c->choice;
    config_strings files = {ARENA_NEW(c->memory, const char *, choice->names.count), 0};
    for (int any = 0; files.items && !files.count && any <= (choice->dataset->format != CONFIG_FORMAT_AUTO);
         any++)
        for (const char **name = choice->names.items; name < choice->names.items + choice->names.count;
             name++)
            if (text_starts_with(*name, c->folder) && listing_matches("**", *name + strlen(c->folder)) &&
                (any || split_is_data_name(*name)))
                add(&files, *name);
    return files;
}

static void keep_one_format(split_choice *choice) {
    size_t counts[FORMATS + 1] = {0}, best = 0, count = choice->chosen.count;
    for (size_t i = 0; i < count; i++)
        counts[format_of(choice->chosen.items[i])]++;
    for (size_t format = 1; format <= FORMATS; format++)
        best = counts[format] > counts[best] ? format : best;
    choice->chosen.count = 0;
    for (size_t i = 0; i < count; i++)
        add(format_of(choice->chosen.items[i]) == best ? &choice->chosen : &choice->strays,
            choice->chosen.items[i]);
}

/* The first rule that places any file is the rule for all. */
static drover_status choose_by_names(const chooser *c) {
    config_strings files = data_files(c), splits = {ARENA_NEW(c->memory, const char *, files.count), 0};
    const char **owners = ARENA_NEW(c->memory, const char *, files.count);
    TRY(arena_status(c->memory, c->err));
    if (!files.count)
        return error_input(c->err,
                           "it has no data files: none ends in .parquet, .jsonl, .json, .csv, .tsv or "
                           ".txt. For a data set that a script builds, try ID@refs/convert/parquet");
    for (naming rule = BY_SHARD; !splits.count; rule++) {
        for (size_t i = 0; i < files.count; i++) {
            owners[i] = split_of(c, files.items[i] + strlen(c->folder), rule);
            size_t known = splits.count;
            while (owners[i] && known && strcmp(splits.items[known - 1], owners[i]) != 0)
                known--;
            if (owners[i] && !known)
                add(&splits, owners[i]);
        }
    }
    TRY(arena_status(c->memory, c->err));
    size_t picked;
    TRY(pick_split(c, splits.items, splits.count, &picked));
    for (size_t i = 0; i < files.count; i++)
        if (!owners[i] || strcmp(owners[i], splits.items[picked]) == 0)
            add(owners[i] ? &c->choice->chosen : &c->choice->strays, files.items[i]);
    keep_one_format(c->choice);
    return DROVER_OK;
}

/* ---- Splits by the card ---- */

static const config_node *member(const config_node *map, const char *key) {
    const config_entry *entry = config_node_find(map, key);
    return entry && entry->value->kind != NODE_NULL ? entry->value : NULL;
}

static const char *member_text(const config_node *map, const char *key, const char *otherwise) {
    const config_node *node = member(map, key);
    return node && node->kind == NODE_SCALAR ? node->text : otherwise;
}

/* `patterns` is one or a list. A file that several match is read once. */
static drover_status choose_by_patterns(const chooser *c, const config_node *patterns) {
    split_choice *choice = c->choice;
    bool *taken = ARENA_NEW(c->memory, bool, choice->names.count),
         list = patterns && patterns->kind == NODE_LIST;
    if (!taken)
        return error_memory(c->err);
    for (size_t p = 0; p < (list ? patterns->count : 1); p++) {
        const config_node *node = list ? patterns->entries[p].value : patterns;
        if (!node || node->kind != NODE_SCALAR)
            return error_input(c->err,
                               "in README.md, data_files must give each split a path or a list of them");
        const char *pattern = node->text + (text_starts_with(node->text, "./") ? 2 : 0);
        bool any = false;
        for (size_t i = 0; i < choice->names.count; i++) {
            const char *name = choice->names.items[i];
            if (!text_starts_with(name, c->folder) || !listing_matches(pattern, name + strlen(c->folder)) ||
                (listing_is_pattern(pattern) && !split_is_data_name(name)))
                continue;
            if (!taken[i])
                add(&choice->chosen, name);
            any = taken[i] = true;
        }
        if (!any)
            return error_input(c->err, "README.md names %s%.200s, which matches no data file", c->folder,
                               pattern);
    }
    return choice->chosen.count ? DROVER_OK : error_input(c->err, "in README.md, the split has no files");
}

/* data_files is [{split: NAME, path: PATTERNS}, ...], {NAME: PATTERNS}, or the patterns of `train`. */
static drover_status choose_by_data_files(const chooser *c, const config_node *files) {
    size_t picked;
    bool named = files->kind == NODE_MAP ||
                 (files->kind == NODE_LIST && files->count && files->entries[0].value->kind == NODE_MAP);
    if (!named) {
        TRY(pick_split(c, (const char *const[]){"train"}, 1, &picked));
        return choose_by_patterns(c, files);
    }
    const char **splits = ARENA_NEW(c->memory, const char *, files->count);
    if (!splits)
        return error_memory(c->err);
    for (size_t i = 0; i < files->count; i++)
        splits[i] = files->kind == NODE_MAP ? files->entries[i].key
                                            : member_text(files->entries[i].value, "split", "train");
    TRY(pick_split(c, splits, files->count, &picked));
    const config_node *entry = files->entries[picked].value;
    return choose_by_patterns(c, files->kind == NODE_MAP ? entry : member(entry, "path"));
}

static drover_status pick_subset(const chooser *c, const config_node *configs, const config_node **subset) {
    const char *asked = c->choice->dataset->name,
               **names = ARENA_NEW(c->memory, const char *, configs->count);
    if (!names)
        return error_memory(c->err);
    for (size_t i = 0; i < configs->count; i++) {
        *subset = configs->entries[i].value;
        names[i] = member_text(*subset, "config_name", "default");
        if (asked ? strcmp(names[i], asked) == 0
                  : configs->count == 1 || strcmp(names[i], "default") == 0 ||
                        strcasecmp(member_text(*subset, "default", ""), "true") == 0)
            return DROVER_OK;
    }
    return refuse_among(
        c,
        asked ? arena_printf(c->memory, "it has no subset with the name '%.100s'; it has", asked)
              : "give the dataset one of these as its name",
        names, configs->count);
}

/* The list under `configs` in the YAML between the card's first two lines of ---, or NULL. */
static drover_status read_configs(const chooser *c, const config_node **configs) {
    const char *start = c->choice->card + (text_starts_with(c->choice->card, "\xef\xbb\xbf") ? 3 : 0);
    start += strspn(start, " \r\n");
    const char *end = text_starts_with(start, "---") ? strstr(start, "\n---") : NULL;
    const char *key = end ? strstr(start, "\nconfigs:") : NULL;
    *configs = NULL;
    if (!key || key > end)
        return DROVER_OK;
    size_t length = (size_t)(end - start) + 1;
    const char *yaml = arena_copy(c->memory, start, length);
    const config_node *root;
    TRY(arena_status(c->memory, c->err));
    TRY(config_yaml_read(c->memory, "README.md", false, yaml, length, &root, c->err));
    const config_node *list = member(root, "configs");
    /* Old cards list only the subsets' names here. */
    if (list && list->kind == NODE_LIST && list->count && list->entries[0].value->kind == NODE_MAP)
        *configs = list;
    return DROVER_OK;
}

static drover_status enter_folder(chooser *c, const char *folder) {
    folder += text_starts_with(folder, "./") ? 2 : strcmp(folder, ".") == 0;
    c->folder = arena_printf(c->memory, "%s%s", folder, *folder && !text_ends_with(folder, "/") ? "/" : "");
    return arena_status(c->memory, c->err);
}

drover_status split_choose(arena *memory, split_choice *choice, drover_error *err) {
    chooser c = {memory, choice, "", err};
    const config_node *configs, *subset = NULL;
    choice->chosen = (config_strings){ARENA_NEW(memory, const char *, choice->names.count), 0};
    choice->strays = (config_strings){ARENA_NEW(memory, const char *, choice->names.count), 0};
    TRY(arena_status(memory, err));
    TRY(read_configs(&c, &configs));
    if (configs) {
        TRY(pick_subset(&c, configs, &subset));
        TRY(enter_folder(&c, member_text(subset, "data_dir", "")));
        const config_node *files = member(subset, "data_files");
        return files ? choose_by_data_files(&c, files) : choose_by_names(&c);
    }
    /* Without a card, a subset is a folder, as in the hub's conversions to Parquet. */
    const char *name = choice->dataset->name;
    TRY(enter_folder(&c, name ? name : ""));
    if (name && !data_files(&c).count) {
        if (strcmp(name, "default") != 0)
            return error_input(err,
                               "it has no subset with the name '%.100s': no README.md lists one, and no "
                               "folder of that name holds data",
                               name);
        c.folder = "";
    }
    return choose_by_names(&c);
}
