"""A TCP relay on loopback that delays and throttles what passes, to stand for a distant coordinator."""

import asyncio
import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path


class Link:
    """`round_trips` counts the times that a connection spoke again after it had been answered."""

    def __init__(self, address: str, round_trip_s: float, bytes_per_s: float) -> None:
        self.host, _, self.port = address.rpartition(":")
        self.delay_s, self.bytes_per_s = round_trip_s / 2, bytes_per_s
        self.round_trips = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop, answered = asyncio.get_running_loop(), True

        async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal answered
            with contextlib.suppress(OSError):
                while data := await source.read(int(min(self.bytes_per_s / 20, 1 << 18))):
                    self.round_trips += answered and source is reader
                    answered = source is not reader
                    await asyncio.sleep(len(data) / self.bytes_per_s)
                    loop.call_later(self.delay_s, sink.write, data)
            await asyncio.sleep(self.delay_s)
            sink.close()

        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(self.host, int(self.port))
            await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


@contextlib.contextmanager
def slow_link(
    join: Path, copy: Path, round_trip_s: float = 0, bytes_per_s: float = float("inf")
) -> Iterator[Link]:
    """Writes a copy of the join file that leads through the relay."""
    fields = json.loads(join.read_text())
    link, ready, done = (
        Link(fields["address"], round_trip_s, bytes_per_s),
        threading.Event(),
        threading.Event(),
    )

    async def listen() -> None:
        server = await asyncio.start_server(link.serve, "127.0.0.1", 0)
        copy.touch(0o600)
        copy.write_text(json.dumps(fields | {"address": f"127.0.0.1:{server.sockets[0].getsockname()[1]}"}))
        ready.set()
        await asyncio.to_thread(done.wait)
        server.close()

    thread = threading.Thread(target=lambda: asyncio.run(listen()))
    thread.start()
    ready.wait()
    try:
        yield link
    finally:
        done.set()
        thread.join()
