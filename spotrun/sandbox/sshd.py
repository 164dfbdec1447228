"""An instance's SSH server, with the keys that its user-data gives."""

import io
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paramiko
from paramiko.common import AUTH_FAILED, AUTH_SUCCESSFUL, OPEN_SUCCEEDED

from spotrun.aws.images import USER
from spotrun.ship.keys import KeyPair

Execute = Callable[[str], subprocess.Popen[bytes]]
_BLOCK_BYTES = 2**16


class SshListener:
    def __init__(self, cloud_config: dict[str, Any], execute: Execute) -> None:
        private = cloud_config.get("ssh_keys", {}).get("ed25519_private")
        key_file = io.StringIO(private or KeyPair.generate().private)
        self._host_key = paramiko.Ed25519Key.from_private_key(key_file)
        self._authorized = {key.split()[1] for key in cloud_config.get("ssh_authorized_keys", [])}
        self._execute = execute
        self._transports: list[paramiko.Transport] = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._socket.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes accept()
        self._socket.close()
        for transport in self._transports:
            transport.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self._socket.accept()[0])
                self._transports.append(transport)
                transport.add_server_key(self._host_key)
                transport.start_server(threading.Event(), _Login(self._authorized, self._execute))


class _Login(paramiko.ServerInterface):
    def __init__(self, authorized: set[str], execute: Execute) -> None:
        self._authorized = authorized
        self._execute = execute

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        known = username == USER and key.get_base64() in self._authorized
        return AUTH_SUCCESSFUL if known else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        try:
            process = self._execute(command.decode())
        except OSError:
            return False
        threading.Thread(target=_converse, args=[channel, process], daemon=True).start()
        return True


def _converse(channel: paramiko.Channel, process: subprocess.Popen[bytes]) -> None:
    assert process.stdout
    feeder = threading.Thread(target=_feed, args=[channel, process], daemon=True)
    feeder.start()
    with suppress(OSError, EOFError), process.stdout as output:
        for line in output:
            channel.sendall(line)
        status = process.wait()
        channel.send_exit_status(status if status >= 0 else 128 - status)
        channel.shutdown_write()
        # Closing sooner could overtake paramiko's reply to the request itself.
        feeder.join()
        channel.close()


def _feed(channel: paramiko.Channel, process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    with suppress(OSError), process.stdin as stdin:
        while block := channel.recv(_BLOCK_BYTES):
            stdin.write(block)
            stdin.flush()
