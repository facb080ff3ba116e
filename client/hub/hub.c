/* Chooses the files that Drover reads, alike from a folder and from a repository. */
#include "client/hub/hub.h"

#include <drover/adapter.h>
#include <drover/model.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/hub/repo.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

enum { MAX_INDEX_BYTES = 64 << 20 };

typedef struct {
    const drover_files *folder; /* NULL for a repository. */
    hub_repo *repo;
    bool online;
    bool unsure;      /* The cache could not say whether some file exists. */
    const char *file; /* For choose_data. */
    drover_files *out;
} choice;

typedef drover_status chooser(choice *c, drover_error *err);

static drover_status look(const choice *c, const char *file, char path[PATH_MAX], hub_file_state *state,
                          drover_error *err) {
    if (!c->folder)
        return hub_repo_look(c->repo, file, path, state, err);
    TRY(path_join(path, c->folder->label, file, err));
    *state = file_exists(path) && !file_is_folder(path) ? HUB_FILE_PRESENT : HUB_FILE_ABSENT;
    return DROVER_OK;
}

static drover_status take(choice *c, const char *file, drover_error *err) {
    char path[PATH_MAX];
    hub_file_state state;
    TRY(look(c, file, path, &state, err));
    if (state == HUB_FILE_UNKNOWN && c->online)
        TRY(hub_repo_fetch(c->repo, file, path, &state, err));
    c->unsure |= state == HUB_FILE_UNKNOWN;
    return state == HUB_FILE_PRESENT ? drover_files_add(c->out, file, path, err) : DROVER_OK;
}

/* A file that few models have is asked for only while the hub is being asked anyway. */
static drover_status take_if_at_hand(choice *c, const char *file, drover_error *err) {
    bool unsure = c->unsure;
    TRY(take(c, file, err));
    c->unsure = unsure;
    return DROVER_OK;
}

static bool has(const choice *c, const char *file) {
    return drover_files_find(c->out, file) != NULL;
}

static drover_status require(choice *c, const char *file, drover_error *err) {
    TRY(take(c, file, err));
    if (has(c, file))
        return DROVER_OK;
    if (c->repo && !c->repo->commit[0])
        return error_input(err, "the hub has no such repository or revision, or it has no %s", file);
    return error_input(err, "it has no %s", file);
}

/* Takes one of `files`, which ends with NULL: the first that is at hand, or else the first that exists. */
static drover_status take_one(choice *c, const char *const *files, const char **taken, drover_error *err) {
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; (*taken = files[i]); i++) {
            char path[PATH_MAX];
            hub_file_state state;
            TRY(look(c, *taken, path, &state, err));
            if (pass == 1 || state == HUB_FILE_PRESENT)
                TRY(take(c, *taken, err));
            if (has(c, *taken))
                return DROVER_OK;
        }
    }
    return DROVER_OK;
}

static drover_status take_shards(choice *c, const char *index_name, drover_error *err) {
    json_t *index, *shard;
    TRY(json_read_file(drover_files_find(c->out, index_name), MAX_INDEX_BYTES, &index, err));
    drover_status status = DROVER_OK;
    const char *tensor;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) {
        const char *file = json_string_value(shard);
        if (!file || !path_stays_inside(file))
            status = error_input(err, "%s does not put tensor %s in a file of the model's folder", index_name,
                                 tensor);
        else if (!has(c, file))
            status = require(c, file, err);
        if (status != DROVER_OK)
            break;
    }
    json_decref(index);
    return status;
}

static drover_status take_weights(choice *c, const char *const *forms, drover_error *err) {
    static const char *const FOREIGN[] = {".gguf", ".onnx", ".h5",   ".msgpack",
                                          ".pt",   ".pth",  ".ckpt", ".npz"};
    const char *taken;
    TRY(take_one(c, forms, &taken, err));
    if (taken)
        return text_ends_with(taken, ".json") ? take_shards(c, taken, err) : DROVER_OK;
    for (size_t i = 0; c->folder && i < c->folder->count; i++)
        for (size_t j = 0; j < ARRAY_COUNT(FOREIGN); j++)
            if (text_ends_with(c->folder->items[i].name, FOREIGN[j]))
                return error_input(err, "Drover does not read %s; it needs %s or PyTorch's .bin",
                                   c->folder->items[i].name, forms[0]);
    return error_input(err, "it has no weights: neither %s nor PyTorch's .bin", forms[0]);
}

static const char *const SENTENCEPIECE_FILES[] = {"tokenizer.model", "spiece.model",
                                                  "sentencepiece.bpe.model", "spm.model", NULL};

static bool has_vocabulary(const choice *c) {
    for (const char *const *file = SENTENCEPIECE_FILES; *file; file++)
        if (has(c, *file))
            return true;
    return has(c, "tokenizer.json") || has(c, "merges.txt") || has(c, "vocab.txt");
}

static drover_status take_vocabulary(choice *c, drover_error *err) {
    const char *taken;
    TRY(take(c, "tokenizer.json", err));
    if (has(c, "tokenizer.json"))
        return DROVER_OK;
    TRY(take(c, "vocab.json", err));
    TRY(take(c, has(c, "vocab.json") ? "merges.txt" : "vocab.txt", err));
    if (!has_vocabulary(c))
        TRY(take_one(c, SENTENCEPIECE_FILES, &taken, err));
    return has_vocabulary(c) ? take(c, "added_tokens.json", err) : DROVER_OK;
}

static drover_status take_tokenizer_settings(choice *c, drover_error *err) {
    TRY(take(c, "tokenizer_config.json", err));
    TRY(take(c, "special_tokens_map.json", err));
    return take(c, "chat_template.jinja", err);
}

static drover_status take_tokenizer(choice *c, drover_error *err) {
    TRY(take_vocabulary(c, err));
    return has_vocabulary(c) ? take_tokenizer_settings(c, err) : DROVER_OK;
}

static drover_status choose_config(choice *c, drover_error *err) {
    if (c->folder && !drover_files_find(c->folder, "config.json") &&
        drover_files_find(c->folder, DROVER_ADAPTER_CONFIG_FILE))
        return error_input(err, "it holds an adapter, and a whole model is needed here");
    return require(c, "config.json", err);
}

static drover_status choose_model(choice *c, drover_error *err) {
    static const char *const FORMS[] = {"model.safetensors", "model.safetensors.index.json",
                                        "pytorch_model.bin", "pytorch_model.bin.index.json", NULL};
    TRY(choose_config(c, err));
    if (c->online) /* Before any weights are fetched. */
        TRY(drover_model_check_config(c->out, err));
    TRY(take(c, "generation_config.json", err));
    TRY(take_if_at_hand(c, "drover_config.json", err));
    TRY(take_tokenizer(c, err));
    return take_weights(c, FORMS, err);
}

static drover_status choose_tokenizer(choice *c, drover_error *err) {
    TRY(take(c, "config.json", err));
    TRY(take_tokenizer(c, err));
    if (has_vocabulary(c))
        return DROVER_OK;
    if (c->repo && !c->repo->commit[0])
        return error_input(err, "the hub has no such repository or revision");
    return error_input(err, "it has no tokenizer.json, vocab.json with merges.txt, vocab.txt or "
                            "SentencePiece model");
}

static drover_status choose_adapter(choice *c, drover_error *err) {
    static const char *const FORMS[] = {"adapter_model.safetensors", "adapter_model.bin", NULL};
    TRY(require(c, DROVER_ADAPTER_CONFIG_FILE, err));
    TRY(take(c, DROVER_ADAPTER_LABELS_FILE, err));
    TRY(take(c, "generation_config.json", err));
    TRY(take(c, "drover_config.json", err));
    TRY(take_vocabulary(c, err));
    TRY(take_tokenizer_settings(c, err));
    return take_weights(c, FORMS, err);
}

static drover_status choose_either_config(choice *c, drover_error *err) {
    static const char *const CONFIGS[] = {DROVER_ADAPTER_CONFIG_FILE, "config.json", NULL};
    const char *taken;
    TRY(take_one(c, CONFIGS, &taken, err));
    return taken ? DROVER_OK : require(c, "config.json", err);
}

static drover_status choose_data(choice *c, drover_error *err) {
    return require(c, c->file, err);
}

#define OFFLINE_MESSAGE                                                                                      \
    "the cache lacks it, or part of it, and offline mode (HF_HUB_OFFLINE) forbids asking the hub"

static bool is_offline(void) {
    return hub_is_switched_on("HF_HUB_OFFLINE") || hub_is_switched_on("TRANSFORMERS_OFFLINE");
}

/* Chooses from the cache alone, and asks the hub only if that leaves a doubt. */
static drover_status choose_in_repo(choice *c, chooser *choose, drover_error *err) {
    drover_status cached = choose(c, err);
    if (!c->unsure || cached == DROVER_ERROR_MEMORY)
        return cached;
    if (is_offline())
        return cached == DROVER_OK ? DROVER_OK : error_input(err, OFFLINE_MESSAGE);
    /* With a usable copy at hand, a hub that does not answer the first request is not waited for. */
    if (cached == DROVER_OK)
        c->repo->http.retries = 0;
    c->online = true;
    drover_status status = choose(c, err);
    if (status == DROVER_OK || status == DROVER_ERROR_MEMORY || cached != DROVER_OK ||
        c->repo->http.retries > 0)
        return status;
    log_warning("%s: %s; using the files that the cache has", c->repo->id, err->message);
    return DROVER_OK;
}

static drover_status resolve_repo(const char *name, const char *data_file, chooser *choose, drover_files *out,
                                  drover_error *err) {
    hub_repo repo;
    drover_status status = hub_repo_open(&repo, data_file != NULL, name, err);
    if (status == DROVER_OK)
        status = choose_in_repo(&(choice){.repo = &repo, .file = data_file, .out = out}, choose, err);
    hub_repo_close(&repo);
    return status;
}

static drover_status resolve_folder(const char *path, chooser *choose, drover_files *out, drover_error *err) {
    drover_files folder;
    TRY(drover_files_from_folder(path, &folder, err));
    drover_status status = choose(&(choice){.folder = &folder, .out = out}, err);
    drover_files_free(&folder);
    return status == DROVER_OK ? DROVER_OK : error_wrap(err, "%s", path);
}

static drover_status resolve(const char *name, const char *base_dir, chooser *choose, drover_files *out,
                             drover_error *err) {
    char path[PATH_MAX];
    if (!name[0])
        return error_input(err, "the name of a model is empty");
    TRY(path_join(path, base_dir, name, err));
    TRY(drover_files_set_label(out, name, err));
    if (file_is_folder(path))
        return resolve_folder(path, choose, out, err);
    if (file_exists(path))
        return error_input(err, "%s is a file; name the folder that holds it", path);
    if (!hub_repo_is_name(name))
        return error_input(err, "%s: no such folder", path);
    if (resolve_repo(name, NULL, choose, out, err) == DROVER_OK)
        return DROVER_OK;
    return out->count ? error_wrap(err, "%s", name)
                      : error_wrap(err, "%s: no such folder; as a hub id", name);
}

drover_status hub_resolve_model(const char *name, const char *base_dir, hub_want want, drover_files *out,
                                drover_error *err) {
    static chooser *const CHOOSERS[] = {
        [HUB_MODEL] = choose_model, [HUB_TOKENIZER] = choose_tokenizer, [HUB_ADAPTER] = choose_adapter};
    drover_status status = resolve(name, base_dir, CHOOSERS[want], out, err);
    if (status != DROVER_OK)
        drover_files_free(out);
    return status;
}

static drover_status is_hub_id(const char *name, const char *base_dir, bool *out, drover_error *err) {
    char path[PATH_MAX];
    TRY(path_join(path, base_dir, name, err));
    *out = !file_exists(path) && hub_repo_is_name(name);
    return DROVER_OK;
}

drover_status hub_model_commit(const char *name, const char *base_dir, char commit[41], drover_error *err) {
    bool remote;
    hub_repo repo;
    commit[0] = '\0';
    TRY(is_hub_id(name, base_dir, &remote, err));
    if (!remote) {
        const char *cached = strstr(name, "models--"), *at = cached ? strstr(cached, "/snapshots/") : NULL;
        if (at && strspn(at += strlen("/snapshots/"), "0123456789abcdef") == HUB_COMMIT_DIGITS)
            snprintf(commit, HUB_COMMIT_DIGITS + 1, "%.*s", HUB_COMMIT_DIGITS, at);
        return DROVER_OK;
    }
    drover_status status = hub_repo_open(&repo, false, name, err);
    memcpy(commit, repo.commit, sizeof repo.commit);
    hub_repo_close(&repo);
    return status;
}

drover_status hub_name_at_revision(const char *name, const char *base_dir, const char *revision,
                                   char out[PATH_MAX], drover_error *err) {
    bool remote;
    TRY(is_hub_id(name, base_dir, &remote, err));
    if (!remote || !revision || !*revision || strchr(name, '@'))
        return path_format(out, err, "%s", name);
    TRY(path_format(out, err, "%s@%s", name, revision));
    return hub_repo_is_name(out) ? DROVER_OK : error_input(err, "'%.200s' cannot be a revision", revision);
}

drover_status hub_is_adapter(const char *name, const char *base_dir, bool *out, drover_error *err) {
    drover_files files = {0};
    drover_status status = resolve(name, base_dir, choose_either_config, &files, err);
    *out = drover_files_find(&files, DROVER_ADAPTER_CONFIG_FILE) != NULL;
    drover_files_free(&files);
    return status;
}

/* Splits ORG/NAME[@REVISION]/FILE. As in huggingface_hub, the slashes of a revision are written %2F, except
 * in refs/convert/NAME and refs/pr/N. */
static bool split_data_name(const char *text, char repo[PATH_MAX], const char **file) {
    const char *at = text + strcspn(text, "/@");
    at += *at == '/' ? 1 + strcspn(at + 1, "/@") : 0;
    int slashes = text_starts_with(at, "@refs/convert/") || text_starts_with(at, "@refs/pr/") ? 2 : 0;
    size_t length = 0;
    for (*file = text; **file && (**file != '/' || *file < at || slashes-- > 0) && length < PATH_MAX - 1;) {
        bool escaped = *file > at && strncasecmp(*file, "%2F", 3) == 0;
        repo[length++] = escaped ? '/' : **file;
        *file += escaped ? 3 : 1;
    }
    repo[length] = 0;
    *file += **file == '/';
    return hub_repo_is_name(repo) && (!**file || path_stays_inside(*file));
}

drover_status hub_split_data_name(const char *name, char id[PATH_MAX], const char **file, drover_error *err) {
    static const char PREFIX[] = "hf://datasets/";
    if (!text_starts_with(name, PREFIX) || !split_data_name(name + strlen(PREFIX), id, file))
        return error_input(err, "%s: write it as hf://datasets/ORG/NAME/FILE, or with NAME@REVISION", name);
    return DROVER_OK;
}

drover_status hub_fetch_data(const char *id, const char *file, char path[PATH_MAX], drover_error *err) {
    drover_files files = {0};
    drover_status status = resolve_repo(id, file, choose_data, &files, err);
    if (status == DROVER_OK)
        status = path_format(path, err, "%s", drover_files_find(&files, file));
    drover_files_free(&files);
    return status;
}

static drover_status list_data(hub_repo *repo, arena *memory, const char ***names, size_t *count,
                               char snapshot[PATH_MAX], drover_error *err) {
    if (!hub_repo_files(repo)) {
        TRY(path_format(snapshot, err, "%s/snapshots/%s", repo->folder, repo->commit));
        bool cached = repo->commit[0] && file_is_folder(snapshot);
        repo->http.retries = cached ? 0 : repo->http.retries;
        drover_status status = is_offline() ? error_input(err, OFFLINE_MESSAGE) : hub_repo_list(repo, err);
        if (status != DROVER_OK)
            return cached && status != DROVER_ERROR_MEMORY ? DROVER_OK : status;
    }
    snapshot[0] = '\0';
    const char *name;
    json_t *files = hub_repo_files(repo), *details;
    if (!(*names = ARENA_NEW(memory, const char *, json_object_size(files))))
        return error_memory(err);
    json_object_foreach(files, name, details) {
        if (path_stays_inside(name))
            (*names)[(*count)++] = arena_strdup(memory, name);
    }
    return arena_status(memory, err);
}

drover_status hub_list_data(const char *id, arena *memory, const char ***names, size_t *count,
                            char snapshot[PATH_MAX], drover_error *err) {
    hub_repo repo;
    *count = 0;
    drover_status status = hub_repo_open(&repo, true, id, err);
    if (status == DROVER_OK)
        status = list_data(&repo, memory, names, count, snapshot, err);
    hub_repo_close(&repo);
    return status;
}

static drover_status resolve_hub_data(const char *name, char path[PATH_MAX], drover_error *err) {
    char id[PATH_MAX];
    const char *file;
    TRY(hub_split_data_name(name, id, &file, err));
    if (!*file)
        return error_input(err, "%s: one file is needed here, as in hf://datasets/ORG/NAME/FILE", name);
    return hub_fetch_data(id, file, path, err) == DROVER_OK ? DROVER_OK : error_wrap(err, "%s", name);
}

drover_status hub_resolve_data(const char *name, const char *base_dir, char **path, drover_error *err) {
    char found[PATH_MAX];
    *path = NULL;
    TRY(text_starts_with(name, "hf://") ? resolve_hub_data(name, found, err)
                                        : path_join(found, base_dir, name, err));
    if (!file_exists(found))
        return error_input(err, "%s: no such file", found);
    if (file_is_folder(found))
        return error_input(err, "%s is a folder; name a file in it", found);
    *path = strdup(found);
    return *path ? DROVER_OK : error_memory(err);
}
