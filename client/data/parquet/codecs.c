/* The ways in which a page is compressed. */
#include <lz4.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "client/data/parquet/parquet.h"

enum { UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4_HADOOP, ZSTD, LZ4_RAW };

#define MAX_PAGE_BYTES ((uint64_t)1 << 30)

/* A page may be several gzip members, one after another. */
static bool gunzip(byte_cursor in, char *out, size_t size) {
    z_stream z = {.next_in = (Bytef *)in.at, .avail_in = (uInt)(in.end - in.at), .avail_out = (uInt)size};
    z.next_out = (Bytef *)out;
    if (inflateInit2(&z, MAX_WBITS + 32) != Z_OK)
        return false;
    int status;
    do
        status = inflate(&z, Z_FINISH);
    while (status == Z_STREAM_END && z.avail_out && z.avail_in && inflateReset(&z) == Z_OK);
    inflateEnd(&z);
    return status == Z_STREAM_END && z.avail_out == 0;
}

static bool lz4_block(byte_cursor in, char *out, size_t size) {
    return LZ4_decompress_safe((const char *)in.at, out, (int)(in.end - in.at), (int)size) == (int)size;
}

/* Hadoop puts two big-endian sizes before each block: as it was, and as it is stored. */
static bool lz4_hadoop(byte_cursor in, char *out, size_t size) {
    while (in.at < in.end) {
        uint32_t whole = __builtin_bswap32((uint32_t)cursor_fixed(&in, 4));
        const uint8_t *block = cursor_take(&in, __builtin_bswap32((uint32_t)cursor_fixed(&in, 4)));
        if (!block || whole > size || !lz4_block((byte_cursor){block, in.at, false}, out, whole))
            return false;
        out += whole;
        size -= whole;
    }
    return size == 0;
}

static bool expand(uint64_t codec, byte_cursor in, char *out, size_t size) {
    size_t in_size = (size_t)(in.end - in.at), got = size;
    switch (codec) {
    case SNAPPY:
        return snappy_uncompress((const char *)in.at, in_size, out, &got) == SNAPPY_OK && got == size;
    case GZIP: return gunzip(in, out, size);
    case ZSTD: return ZSTD_decompress(out, size, in.at, in_size) == size;
    /* Some writers gave bare blocks this number before they had one of their own. */
    case LZ4_HADOOP: return lz4_hadoop(in, out, size) || lz4_block(in, out, size);
    default: return lz4_block(in, out, size);
    }
}

drover_status parquet_decompress(parquet_column *column, uint64_t size, buffer *out, byte_cursor *bytes,
                                 drover_error *err) {
    uint64_t codec = column->codec;
    if (codec == UNCOMPRESSED || (bytes->at == bytes->end && !size))
        return DROVER_OK;
    if (codec == LZO || codec == BROTLI || codec > LZ4_RAW)
        return error_input(err, "Parquet compressed with %s is not supported; use Snappy, zstd, LZ4 or gzip",
                           codec == LZO      ? "LZO"
                           : codec == BROTLI ? "Brotli"
                                             : "an unknown codec");
    if (size > MAX_PAGE_BYTES || (uint64_t)(bytes->end - bytes->at) > MAX_PAGE_BYTES)
        return error_input(err, "a Parquet page is larger than 1 GiB");
    TRY(parquet_spend(column->budget, size, err));
    if (!buffer_reserve(out, size + 1))
        return error_memory(err);
    bool whole = expand(codec, *bytes, out->data, size);
    *bytes = (byte_cursor){(const uint8_t *)out->data, (const uint8_t *)out->data + size, false};
    return whole ? DROVER_OK : parquet_damaged(err, "a page cannot be decompressed");
}
