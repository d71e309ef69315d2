"""Messages and file descriptors between a loader and one worker process."""

import array
import contextlib
import errno
import os
import pickle
import socket
import struct
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("Q")
_CONTROL_BYTES = socket.CMSG_SPACE(256 * array.array("i").itemsize)
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_CLOSE_ON_EXEC = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_TRUNCATED = int(socket.MSG_CTRUNC)
_NO_WAIT = int(socket.MSG_DONTWAIT)


class Channel:
    """Sending never blocks, so two ends cannot wait for each other. What does not fit is left to a thread."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self.connection = connection
        self.descriptors: deque[int] = deque()  # received, and the reader's to close
        self.messages: deque[Any] = deque()
        self.broken = False
        self._chunk = memoryview(bytearray(1 << 16))
        self._inbox = bytearray()
        self._outbox: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._lock = threading.Lock()
        _channels.add(self)

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        """Closes the descriptors once they have gone. If the other end has closed, only sets `broken`."""
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        data = memoryview(_LENGTH.pack(len(body)) + body)
        with self._lock:
            if self._outbox:
                self._outbox.append((data, descriptors))
                return
            sent = self._write(data, descriptors, _NO_WAIT)
            if sent < len(data):
                self._outbox.append((data[sent:], () if sent else descriptors))
                threading.Thread(target=self._drain, name="fastdl sender", daemon=True).start()

    def read(self) -> None:
        """Waits for some bytes, and adds any complete messages to `messages`. EOFError once the other end closes."""
        try:
            count, controls, flags, _ = self.connection.recvmsg_into([self._chunk], _CONTROL_BYTES, _CLOSE_ON_EXEC)
        except ConnectionError:
            raise EOFError from None
        self._inbox += self._chunk[:count]
        for *_, data in controls:
            self.descriptors.extend(array.array("i", data))
        if flags & _TRUNCATED:
            raise OSError(errno.EMFILE, "too many open files to receive a batch from a worker; raise `ulimit -n`")
        if not count:
            raise EOFError
        while len(self._inbox) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._inbox)[0]
            if len(self._inbox) < end:
                break
            self.messages.append(pickle.loads(self._inbox[_LENGTH.size : end]))
            del self._inbox[:end]

    def hang_up(self) -> None:
        """Wakes whoever waits at either end."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.connection.close()
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _write(self, data: memoryview, descriptors: Sequence[int], flags: int) -> int:
        controls = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        try:
            sent = self.connection.sendmsg([data], controls, flags | int(_NO_SIGNAL))
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.ETOOMANYREFS, errno.ENOBUFS):
                return 0
            self.broken, sent = True, len(data)
        for descriptor in descriptors:
            os.close(descriptor)
        return sent

    def _drain(self) -> None:
        while True:
            data, descriptors = self._outbox[0]
            while data:
                if sent := self._write(data, descriptors, 0):
                    data, descriptors = data[sent:], ()
                else:  # the system limits the descriptors in transit
                    time.sleep(0.001)
            with self._lock:
                self._outbox.popleft()
                if not self._outbox:
                    return


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()


def _close_inherited() -> None:
    """A copy in another process would keep each end from noticing the other's death."""
    for channel in list(_channels):
        channel.close()


os.register_at_fork(after_in_child=_close_inherited)
