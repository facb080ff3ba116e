#include "tests/proto/loopback.h"

#include "tests/support/test.h"

void loopback_restart(loopback *rig) {
    transport_server_close(rig->server);
    ASSERT_OK(transport_server_open(&rig->join.address, &rig->keys, &rig->server, &test_err));
    transport_server_allow(rig->server, &(transport_grant){rig->join.keys.public_key, KEY_ROLE_WORKER}, 1);
}

loopback loopback_open(void) {
    loopback rig = {.join = {.role = KEY_ROLE_WORKER, .address = {"127.0.0.1", 0}}};
    ASSERT_OK(key_pair_generate(&rig.keys, &test_err));
    ASSERT_OK(key_pair_generate(&rig.join.keys, &test_err));
    rig.join.server_key = rig.keys.public_key;
    loopback_restart(&rig);
    rig.join.address.port = transport_server_port(rig.server);
    return rig;
}
