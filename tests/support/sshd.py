"""An SSH server on loopback that offers one command: an engine's `docker system dial-stdio`."""

import contextlib
import socket
import socketserver
import threading

import paramiko

from tests.support.web import copy


class Sshd(socketserver.ThreadingTCPServer):
    """It lets in whoever has the key that it writes to `key_file`."""

    daemon_threads = True

    def __init__(self, engine_socket, key_file):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.engine_socket, self.commands = engine_socket, []
        self.own_key, self.user_key = (paramiko.ECDSAKey.generate() for _ in range(2))
        self.user_key.write_private_key_file(str(key_file))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler, paramiko.ServerInterface):
    def handle(self):
        self.asked = threading.Event()
        with (
            contextlib.suppress(EOFError, paramiko.SSHException),
            paramiko.Transport(self.request) as ssh,
        ):
            ssh.add_server_key(self.server.own_key)
            ssh.start_server(server=self)
            if (channel := ssh.accept(10)) and self.asked.wait(10):
                with socket.socket(socket.AF_UNIX) as engine:
                    engine.connect(self.server.engine_socket)
                    threading.Thread(target=copy, args=(channel, engine), daemon=True).start()
                    copy(engine, channel)

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if key == self.server.user_key else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.server.commands.append(command)
        self.asked.set()
        return True
