#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char HEX_DIGITS[] = "0123456789abcdef";

char *text_from_double(double value, char text[TEXT_NUMBER_BYTES]) {
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, TEXT_NUMBER_BYTES, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    return text;
}

char *text_from_float(float value, char text[TEXT_NUMBER_BYTES]) {
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, TEXT_NUMBER_BYTES, "%.*g", digits, (double)value);
        /* Through a double, as JSON readers take it. */
        if ((float)strtod(text, NULL) == value)
            break;
    }
    return text;
}

char *text_from_count(uint64_t count, char text[TEXT_NUMBER_BYTES]) {
    char digits[TEXT_NUMBER_BYTES], *out = text;
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return text;
}

char *text_from_bytes(uint64_t bytes, char text[TEXT_NUMBER_BYTES]) {
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < ARRAY_COUNT(UNITS); unit++)
        value /= 1024;
    snprintf(text, TEXT_NUMBER_BYTES, "%.*f %s", unit > 0 && value < 100, value, UNITS[unit]);
    return text;
}

char *text_from_duration(double seconds, char text[TEXT_NUMBER_BYTES]) {
    if (!(seconds >= 0 && seconds < 1e9)) {
        snprintf(text, TEXT_NUMBER_BYTES, "?");
        return text;
    }
    int whole = (int)lround(seconds);
    if (seconds < 0.9995)
        snprintf(text, TEXT_NUMBER_BYTES, "%.3g ms", seconds * 1e3);
    else if (whole < 60)
        snprintf(text, TEXT_NUMBER_BYTES, "%.1f s", seconds);
    else if (whole < 3600)
        snprintf(text, TEXT_NUMBER_BYTES, "%dm %02ds", whole / 60, whole % 60);
    else
        snprintf(text, TEXT_NUMBER_BYTES, "%dh %02dm", whole / 3600, whole / 60 % 60);
    return text;
}

bool text_to_u64(const char *text, uint64_t *value) {
    if (!isdigit((unsigned char)text[0]))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return errno == 0 && !*end;
}

bool text_to_double(const char *text, double *value) {
    if (!text[0] || text[strspn(text, "0123456789+-.eE")])
        return false;
    char *end;
    /* A program that links the engine may have set a locale with a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return !*end && isfinite(*value);
}

char *text_to_hex(const void *data, size_t size, char *text) {
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        text[2 * i] = HEX_DIGITS[bytes[i] >> 4];
        text[2 * i + 1] = HEX_DIGITS[bytes[i] & 15];
    }
    text[2 * size] = '\0';
    return text;
}

bool text_from_hex(const char *text, void *data, size_t size) {
    if (strspn(text, HEX_DIGITS) != 2 * size || text[2 * size])
        return false;
    uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)((strchr(HEX_DIGITS, text[2 * i]) - HEX_DIGITS) << 4 |
                             (strchr(HEX_DIGITS, text[2 * i + 1]) - HEX_DIGITS));
    return true;
}
