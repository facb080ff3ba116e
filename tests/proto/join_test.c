#include "proto/transport/join.h"

#include <string.h>
#include <sys/stat.h>

#include "tests/support/test.h"

static const char *const good_addresses[] = {"localhost:0", "192.0.2.1:65535", "[::1]:7400"};

TEST_LOOP(addresses_read_back, ARRAY_COUNT(good_addresses)) {
    net_address address;
    char text[ADDRESS_TEXT_BYTES];
    ASSERT_OK(address_parse(good_addresses[_i], &address, &test_err));
    address_format(&address, text);
    ck_assert_str_eq(text, good_addresses[_i]);
}

static const char *const bad_addresses[][2] = {
    {"host", "HOST:PORT"},     {"host:", "HOST:PORT"},    {"host:65536", "HOST:PORT"},
    {"host:-1", "HOST:PORT"},  {"host:80x", "HOST:PORT"}, {":80", "host name"},
    {"::1:80", "in brackets"}, {"a b:80", "host name"},   {"[]:80", "host name"},
};

TEST_LOOP(bad_addresses_are_explained, ARRAY_COUNT(bad_addresses)) {
    net_address address;
    ASSERT_ERROR(address_parse(bad_addresses[_i][0], &address, &test_err), DROVER_ERROR_INPUT,
                 bad_addresses[_i][1]);
}

TEST(numeric_addresses_become_endpoints) {
    net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
    size_t count;
    ASSERT_OK(address_resolve(&(net_address){"::1", 7400}, endpoints, &count, &test_err));
    ck_assert_uint_eq(count, 1);
    ck_assert_str_eq(endpoints[0].url, "tcp://[::1]:7400");
}

TEST(a_join_file_reads_back_and_is_private) {
    join_file written = {.role = KEY_ROLE_CLIENT, .address = {"::1", 7400}, .server_key = {{7}}}, read;
    ASSERT_OK(key_pair_generate(&written.keys, &test_err));
    const char *path = test_path("client.join");
    umask(0);
    ASSERT_OK(join_write(path, &written, &test_err));
    ASSERT_OK(join_read(path, &read, &test_err));
    ck_assert_int_eq(read.role, KEY_ROLE_CLIENT);
    ck_assert_str_eq(read.address.host, "::1");
    ck_assert(key_equal(&read.server_key, &written.server_key));
    ck_assert(key_equal(&read.keys.public_key, &written.keys.public_key));
    struct stat info;
    ck_assert_int_eq(stat(path, &info), 0);
    ck_assert_uint_eq(info.st_mode & 0777, 0600);
}

#define KEY "abababababababababababababababababababababababababababababababab"
#define START "{\"format\": 1, \"role\": \"worker\", "

static const char *const bad_files[][2] = {
    {"", "not a join file"},
    {"[1]", "not a join file"},
    {START "\"secret_key\": \"" KEY, "not a join file"},
    {"{\"format\": 2}", "format 2"},
    {"{\"format\": 1, \"role\": \"root\"}", "'role'"},
    {START "\"address\": \"h\"}", "address: 'h' is not HOST:PORT"},
    {START "\"address\": \"h:0\"}", "port 0"},
    {START "\"address\": \"h:1\", \"server_key\": \"ab\"}", "'server_key' must be"},
    {START "\"address\": \"h:1\", \"server_key\": \"" KEY "\", \"secret_key\": \"" KEY "0\"}",
     "'secret_key' must be"},
};

TEST_LOOP(a_bad_join_file_is_explained_without_quoting_a_key, ARRAY_COUNT(bad_files)) {
    join_file join;
    ASSERT_ERROR(join_read(test_write("w.join", bad_files[_i][0]), &join, &test_err), DROVER_ERROR_INPUT,
                 bad_files[_i][1]);
    ASSERT_CONTAINS(test_err.message, "w.join");
    ck_assert_ptr_null(strstr(test_err.message, "abab"));
}
