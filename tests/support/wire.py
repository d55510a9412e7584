"""A relay on loopback between workers and their coordinator."""

import contextlib
import socket
import threading

from support.cluster import Server


class Wire:
    """Counts the bytes to the workers, and can hold them up.

    One connection stalls after `stall_after` bytes. Any passes nothing more to its worker from the
    packet that holds the bytes `withhold`.
    """

    def __init__(
        self, server: Server, stall_after: int | None = None, withhold: bytes | None = None
    ) -> None:
        self.received = self.connections = 0
        self.is_stalled = threading.Event()
        self.cut = threading.Event()  # Drops a stalled connection.
        self.withhold = withhold
        self.withheld = threading.Semaphore(0)
        self._stall_after = stall_after
        self._server_port = int(server.grpc.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                self.connections += 1
                far = socket.create_connection(("127.0.0.1", self._server_port))
                for ends in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, is_to_worker: bool) -> None:
        passed = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if is_to_worker and self.withhold and self.withhold in data:
                    self.withheld.release()
                    return
                sink.sendall(data)
                if is_to_worker:
                    passed += len(data)
                    self.received += len(data)
                if self._stall_after and passed > self._stall_after:
                    self._stall_after = None
                    self.is_stalled.set()
                    self.cut.wait()
                    break
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
