"""Clients that are suspended, as by Ctrl-Z, for longer than they would wait for their coordinator."""

import signal
import time

from cluster import Gate
from support import HANG_S


def test_a_client_goes_on_after_a_long_suspension(cluster):
    gate = Gate()
    run = cluster.start().submit(gate.config)
    clients = [cluster.spawn("client", "wait", run, "--join", cluster.client_join) for _ in range(8)]
    for client in clients:
        client.says("jobs done")
    time.sleep(0.3)
    for client in clients:
        client.send_signal(signal.SIGSTOP)
    time.sleep(32)
    for client in clients:
        client.send_signal(signal.SIGCONT)
    gate.open()
    cluster.worker("a", "--allow-commands")
    assert [client.wait(HANG_S) for client in clients] == [0] * len(clients)
