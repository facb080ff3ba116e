#include "engine/formats/pickle.h"

#include <string.h>

#include "common/error.h"

enum {
    OP_MARK = 0x28,
    OP_EMPTY_TUPLE = 0x29,
    OP_STOP = 0x2e,
    OP_BINFLOAT = 0x47,
    OP_BININT = 0x4a,
    OP_BININT1 = 0x4b,
    OP_BININT2 = 0x4d,
    OP_NONE = 0x4e,
    OP_BINPERSID = 0x51,
    OP_REDUCE = 0x52,
    OP_SHORT_BINSTRING = 0x55,
    OP_BINUNICODE = 0x58,
    OP_EMPTY_LIST = 0x5d,
    OP_APPEND = 0x61,
    OP_BUILD = 0x62,
    OP_GLOBAL = 0x63,
    OP_APPENDS = 0x65,
    OP_BINGET = 0x68,
    OP_LONG_BINGET = 0x6a,
    OP_BINPUT = 0x71,
    OP_LONG_BINPUT = 0x72,
    OP_SETITEM = 0x73,
    OP_TUPLE = 0x74,
    OP_SETITEMS = 0x75,
    OP_EMPTY_DICT = 0x7d,
    OP_PROTO = 0x80,
    OP_NEWOBJ = 0x81,
    OP_TUPLE1 = 0x85,
    OP_TUPLE2 = 0x86,
    OP_TUPLE3 = 0x87,
    OP_NEWTRUE = 0x88,
    OP_NEWFALSE = 0x89,
    OP_LONG1 = 0x8a,
    OP_EMPTY_SET = 0x8f,
};

enum { ORDERED_DICT, REBUILD_TENSOR, REBUILD_PARAMETER };

static const struct {
    const char *module, *name;
    pickle_kind kind;
    int meaning;
} GLOBALS[] = {
    {"collections", "OrderedDict", PICKLE_FUNCTION, ORDERED_DICT},
    {"torch._utils", "_rebuild_tensor_v2", PICKLE_FUNCTION, REBUILD_TENSOR},
    {"torch._utils", "_rebuild_parameter", PICKLE_FUNCTION, REBUILD_PARAMETER},
    {"torch", "FloatStorage", PICKLE_STORAGE_TYPE, WEIGHTS_F32},
    {"torch", "HalfStorage", PICKLE_STORAGE_TYPE, WEIGHTS_F16},
    {"torch", "BFloat16Storage", PICKLE_STORAGE_TYPE, WEIGHTS_BF16},
    {"torch", "DoubleStorage", PICKLE_STORAGE_TYPE, WEIGHTS_F64},
    {"torch", "LongStorage", PICKLE_STORAGE_TYPE, WEIGHTS_I64},
    {"torch", "IntStorage", PICKLE_STORAGE_TYPE, WEIGHTS_I32},
    {"torch", "ByteStorage", PICKLE_STORAGE_TYPE, WEIGHTS_U8},
    {"torch", "BoolStorage", PICKLE_STORAGE_TYPE, WEIGHTS_BOOL},
};

typedef struct {
    const uint8_t *data;
    size_t size, at;
    arena *memory;
    pickle_value stack; /* A list, in which NULL is a mark. */
    pickle_value memo;  /* A list, in which NULL is an unused place. */
    drover_error *err;
} machine;

static drover_status malformed(const machine *m, const char *what) {
    return error_set(m->err, DROVER_ERROR_INPUT, "its pickle is malformed at byte %zu: %s", m->at, what);
}

static drover_status cut_short(const machine *m) {
    if (m->size >= PICKLE_MAX_BYTES)
        return error_set(m->err, DROVER_ERROR_INPUT, "its pickle is longer than %d bytes", PICKLE_MAX_BYTES);
    return error_set(m->err, DROVER_ERROR_INPUT, "the file is truncated inside its pickle");
}

static drover_status take_unsigned(machine *m, size_t bytes, uint64_t *out) {
    *out = 0;
    if (bytes > m->size - m->at)
        return cut_short(m);
    memcpy(out, m->data + m->at, bytes < sizeof *out ? bytes : sizeof *out);
    m->at += bytes;
    return DROVER_OK;
}

static drover_status take_text(machine *m, size_t length, const char **out) {
    if (length > m->size - m->at)
        return cut_short(m);
    if (memchr(m->data + m->at, 0, length))
        return malformed(m, "a string holds NUL");
    *out = arena_copy(m->memory, m->data + m->at, length);
    m->at += length;
    return *out ? DROVER_OK : error_memory(m->err);
}

static drover_status take_line(machine *m, const char **out) {
    const uint8_t *end = memchr(m->data + m->at, '\n', m->size - m->at);
    if (!end)
        return cut_short(m);
    TRY(take_text(m, (size_t)(end - m->data) - m->at, out));
    m->at++;
    return DROVER_OK;
}

static drover_status append(machine *m, pickle_value *list, pickle_value *item) {
    if (list->count == list->capacity) {
        uint32_t capacity = list->capacity ? 2 * list->capacity : 2;
        pickle_value **items = arena_alloc(m->memory, capacity * sizeof(pickle_value *));
        if (!items)
            return error_memory(m->err);
        if (list->count)
            memcpy(items, list->items, list->count * sizeof(pickle_value *));
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    return DROVER_OK;
}

static drover_status push(machine *m, pickle_value value) {
    pickle_value *copy = arena_alloc(m->memory, sizeof *copy);
    if (!copy)
        return error_memory(m->err);
    *copy = value;
    return append(m, &m->stack, copy);
}

/* The value `depth` below the top; NULL if that is a mark or the stack is too short. */
static pickle_value *peek(const machine *m, size_t depth) {
    return depth < m->stack.count ? m->stack.items[m->stack.count - 1 - depth] : NULL;
}

static size_t count_above_mark(const machine *m) {
    size_t count = 0;
    while (peek(m, count))
        count++;
    return count;
}

/* Moves the top `count` values to `target`, and drops the mark below them if `marked`. */
static drover_status move_items(machine *m, pickle_value *target, size_t count, bool marked) {
    if (count + marked > m->stack.count)
        return malformed(m, "the stack is too short");
    for (size_t i = count; i-- > 0;)
        TRY(peek(m, i) ? append(m, target, peek(m, i)) : malformed(m, "a mark is in a value's place"));
    m->stack.count -= (uint32_t)(count + marked);
    return DROVER_OK;
}

static drover_status make_tuple(machine *m, size_t count, bool marked) {
    pickle_value tuple = {.kind = PICKLE_TUPLE};
    TRY(move_items(m, &tuple, count, marked));
    return push(m, tuple);
}

static drover_status extend(machine *m, pickle_kind kind, size_t count, bool marked) {
    pickle_value *target = peek(m, count + marked);
    if (!target || target->kind != kind || (kind == PICKLE_DICT && count % 2 != 0))
        return malformed(m, "items have no container to go in");
    return move_items(m, target, count, marked);
}

static drover_status push_integer(machine *m, size_t bytes, bool is_signed) {
    uint64_t bits;
    TRY(take_unsigned(m, bytes, &bits));
    if (is_signed && bytes > 0 && bytes < sizeof bits && bits >> (8 * bytes - 1))
        bits |= UINT64_MAX << (8 * bytes);
    pickle_kind kind = bytes > sizeof bits ? PICKLE_OPAQUE : PICKLE_INTEGER;
    return push(m, (pickle_value){.kind = kind, .integer = (int64_t)bits});
}

static drover_status push_string(machine *m, size_t length_bytes) {
    uint64_t length;
    pickle_value string = {.kind = PICKLE_STRING};
    TRY(take_unsigned(m, length_bytes, &length));
    TRY(take_text(m, length, &string.text));
    return push(m, string);
}

static drover_status push_global(machine *m) {
    const char *module = "", *name = "";
    TRY(take_line(m, &module));
    TRY(take_line(m, &name));
    for (size_t i = 0; i < sizeof GLOBALS / sizeof *GLOBALS; i++)
        if (strcmp(GLOBALS[i].module, module) == 0 && strcmp(GLOBALS[i].name, name) == 0)
            return push(m, (pickle_value){.kind = GLOBALS[i].kind, .integer = GLOBALS[i].meaning});
    return error_set(m->err, DROVER_ERROR_INPUT,
                     "its pickle names %.80s.%.80s; Drover runs nothing, and reads only a state dict of "
                     "plain tensors",
                     module, name);
}

static drover_status apply(machine *m) {
    const pickle_value *function = peek(m, 1), *arguments = peek(m, 0);
    if (!function || !arguments || function->kind != PICKLE_FUNCTION || arguments->kind != PICKLE_TUPLE)
        return malformed(m, "a call lacks its function or its arguments");
    m->stack.count -= 2;
    if (function->integer == ORDERED_DICT && arguments->count == 0)
        return push(m, (pickle_value){.kind = PICKLE_DICT});
    if (function->integer == REBUILD_TENSOR)
        return push(m, (pickle_value){PICKLE_TENSOR, arguments->count, .items = arguments->items});
    if (function->integer == REBUILD_PARAMETER && arguments->count > 0)
        return append(m, &m->stack, arguments->items[0]);
    return malformed(m, "a call has the wrong arguments");
}

static drover_status make_storage(machine *m) {
    const pickle_value *id = peek(m, 0);
    if (!id || id->kind != PICKLE_TUPLE)
        return malformed(m, "a persistent id is not a tuple");
    m->stack.count--;
    return push(m, (pickle_value){PICKLE_STORAGE, id->count, .items = id->items});
}

/* A state dict's only state is `_metadata`, which holds its modules' versions. */
static drover_status discard_state(machine *m) {
    if (!peek(m, 0) || !peek(m, 1) || peek(m, 1)->kind != PICKLE_DICT)
        return malformed(m, "state is set on something other than a dict");
    m->stack.count--;
    return DROVER_OK;
}

static drover_status remember(machine *m, size_t index_bytes) {
    uint64_t index;
    TRY(take_unsigned(m, index_bytes, &index));
    if (!peek(m, 0) || index > m->at)
        return malformed(m, "nothing to remember, or no such place in the memo");
    while (m->memo.count <= index)
        TRY(append(m, &m->memo, NULL));
    m->memo.items[index] = peek(m, 0);
    return DROVER_OK;
}

static drover_status recall(machine *m, size_t index_bytes) {
    uint64_t index;
    TRY(take_unsigned(m, index_bytes, &index));
    if (index >= m->memo.count || !m->memo.items[index])
        return malformed(m, "nothing is at that place in the memo");
    return append(m, &m->stack, m->memo.items[index]);
}

static drover_status execute(machine *m, unsigned opcode) {
    uint64_t operand;
    switch (opcode) {
    case OP_PROTO: return take_unsigned(m, 1, &operand);
    case OP_MARK: return append(m, &m->stack, NULL);
    case OP_GLOBAL: return push_global(m);
    case OP_REDUCE:
    case OP_NEWOBJ: return apply(m);
    case OP_BUILD: return discard_state(m);
    case OP_BINPERSID: return make_storage(m);
    case OP_BINPUT: return remember(m, 1);
    case OP_LONG_BINPUT: return remember(m, 4);
    case OP_BINGET: return recall(m, 1);
    case OP_LONG_BINGET: return recall(m, 4);
    case OP_NONE: return push(m, (pickle_value){.kind = PICKLE_NONE});
    case OP_NEWTRUE:
    case OP_NEWFALSE: return push(m, (pickle_value){.kind = PICKLE_INTEGER, .integer = opcode == OP_NEWTRUE});
    case OP_BININT: return push_integer(m, 4, true);
    case OP_BININT1: return push_integer(m, 1, false);
    case OP_BININT2: return push_integer(m, 2, false);
    case OP_LONG1: TRY(take_unsigned(m, 1, &operand)); return push_integer(m, operand, true);
    case OP_BINFLOAT:
        TRY(take_unsigned(m, 8, &operand));
        return push(m, (pickle_value){.kind = PICKLE_OPAQUE});
    case OP_BINUNICODE: return push_string(m, 4);
    case OP_SHORT_BINSTRING: return push_string(m, 1);
    case OP_EMPTY_TUPLE: return make_tuple(m, 0, false);
    case OP_TUPLE: return make_tuple(m, count_above_mark(m), true);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3: return make_tuple(m, opcode - OP_TUPLE1 + 1, false);
    case OP_EMPTY_DICT: return push(m, (pickle_value){.kind = PICKLE_DICT});
    case OP_SETITEM: return extend(m, PICKLE_DICT, 2, false);
    case OP_SETITEMS: return extend(m, PICKLE_DICT, count_above_mark(m), true);
    case OP_EMPTY_LIST: return push(m, (pickle_value){.kind = PICKLE_LIST});
    case OP_APPEND: return extend(m, PICKLE_LIST, 1, false);
    case OP_APPENDS: return extend(m, PICKLE_LIST, count_above_mark(m), true);
    case OP_EMPTY_SET: return push(m, (pickle_value){.kind = PICKLE_OPAQUE});
    default:
        return error_set(
            m->err, DROVER_ERROR_INPUT,
            "its pickle has opcode 0x%02x at byte %zu, which torch.save does not write by default", opcode,
            m->at - 1);
    }
}

drover_status pickle_read(const uint8_t *data, size_t size, size_t *at, arena *memory,
                          const pickle_value **out, drover_error *err) {
    machine m = {.data = data, .size = size, .at = *at, .memory = memory, .err = err};
    for (size_t steps = 0; steps < PICKLE_MAX_STEPS; steps++) {
        uint64_t opcode;
        TRY(take_unsigned(&m, 1, &opcode));
        if (opcode == OP_STOP) {
            *at = m.at;
            *out = peek(&m, 0);
            return *out ? DROVER_OK : malformed(&m, "it holds no value");
        }
        TRY(execute(&m, (unsigned)opcode));
    }
    return error_set(err, DROVER_ERROR_INPUT, "its pickle has more than %d instructions", PICKLE_MAX_STEPS);
}
