"""Runs in a guest that has a grant, on the agent's interpreter: `python -c "<this file>" PORT`.

A guest cannot open a connection to the gateway. So the gateway keeps one waiting on a port of ours, and
each client of PORT is joined to such a carrier. It prints that port, and stays on in the background.
"""

import os
import queue
import socket
import sys
import threading
import time
from contextlib import suppress

CALL = b"!"
PATIENCE_SECONDS = 20.0
_REFUSAL = b"SFATAL\0C08004\0MThis sandbox has no grant to a database on this port.\0\0"


def accept_carriers(listener: socket.socket, carriers: "queue.LifoQueue[socket.socket]") -> None:
    while True:
        carriers.put(listener.accept()[0])


def take_carrier(carriers: "queue.LifoQueue[socket.socket]") -> socket.socket | None:
    """One that answers: a carrier may date from before a snapshot, or from a gateway that has gone."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with suppress(queue.Empty):
        while True:
            carrier = carriers.get(timeout=max(0, deadline - time.monotonic()))
            with suppress(OSError):
                carrier.settimeout(PATIENCE_SECONDS)
                carrier.sendall(CALL)
                if carrier.recv(1) == CALL:
                    carrier.settimeout(None)
                    return carrier
            carrier.close()
    return None


def carry(source: socket.socket, target: socket.socket) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def serve(client: socket.socket, carriers: "queue.LifoQueue[socket.socket]") -> None:
    with client, suppress(OSError):
        carrier = take_carrier(carriers)
        if carrier is None:
            client.recv(1 << 16)
            client.sendall(b"E" + (len(_REFUSAL) + 4).to_bytes(4, "big") + _REFUSAL)
            return
        with carrier:
            inward = threading.Thread(target=carry, args=(carrier, client))
            inward.start()
            carry(client, carrier)
            inward.join()


def main(port: int) -> None:
    # An abstract socket's name goes with its process, so it is never stale. It hands out the carriers' port.
    name = f"\0stockade-database-relay-{port}"
    with suppress(OSError), socket.socket(socket.AF_UNIX) as running:
        running.connect(name)
        print(running.recv(16).decode())
        return
    try:
        clients = socket.create_server(("127.0.0.1", port), backlog=512)
    except OSError:
        sys.exit(f"Port {port} is in use in the sandbox. Grant another.")
    meeting = socket.create_server(("127.0.0.1", 0))
    directory = socket.socket(socket.AF_UNIX)
    directory.bind(name)
    directory.listen()
    print(meeting.getsockname()[1], flush=True)
    if os.fork():
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)

    def tell_port() -> None:
        while True:
            with suppress(OSError), directory.accept()[0] as asker:
                asker.sendall(str(meeting.getsockname()[1]).encode())

    carriers: queue.LifoQueue[socket.socket] = queue.LifoQueue()
    threading.Thread(target=tell_port).start()
    threading.Thread(target=accept_carriers, args=(meeting, carriers)).start()
    while True:
        threading.Thread(target=serve, args=(clients.accept()[0], carriers)).start()


if __name__ == "__main__":
    main(int(sys.argv[1]))
