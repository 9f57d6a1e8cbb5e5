"""Two controllers of one installation, which a test uses as one.

As in the chart, they share their keys and their configuration, and no other file.
"""

import itertools
import shutil

import grpc

from harness.controller import Controller

SHARED_STATE = ("installation-key", "ca.key", "ca.pem")

# The endpoints of both replicas, by that of either.
_endpoints = {}


class Replicas(Controller):
    """The first replica. What starts or stops it does the same to `second`.

    A channel of this process alternates between them with each call. Another process keeps to one
    replica, and `config` names each in turn.
    """

    replicas = 2

    def __init__(self, directory, *arguments):
        super().__init__(directory, *arguments)
        (directory / "second").mkdir()
        self.second = Controller(directory / "second", *arguments)
        self.second.config_file = self.config_file
        self._configs = itertools.cycle([self.state_dir / "client.toml", self.second.config])

    @property
    def config(self):
        return next(self._configs)

    @config.setter
    def config(self, _):
        pass

    def start(self):
        super().start()
        self.second.state_dir.mkdir(exist_ok=True)
        for name in SHARED_STATE:
            if (self.state_dir / name).exists():
                shutil.copy(self.state_dir / name, self.second.state_dir)
        self.second.bin_dir = self.bin_dir
        self.second.start()
        both = (self.endpoint, self.second.endpoint)
        _endpoints.update(dict.fromkeys(both, both))
        return self

    def stop(self):
        code = self.second.process and self.second.stop()
        return super().stop() or code or 0

    def kill(self):
        super().kill()
        if self.second.process:
            self.second.kill()

    def close(self):
        super().close()
        for endpoint in (self.endpoint, self.second.endpoint):
            _endpoints.pop(endpoint, None)

    def send_signal(self, number):
        super().send_signal(number)
        self.second.send_signal(number)

    def gauges(self, name):
        return super().gauges(name) + self.second.gauges(name)

    def log_text(self):
        return super().log_text() + (self.second.log_text() if self.second.process else "")


def _spreading(secure_channel):
    def open_channel(target, credentials, options=()):
        if both := _endpoints.get(target.removeprefix("dns:///")):
            target = f"ipv4:{','.join(both)}"
            balance = {"grpc.lb_policy_name": "round_robin", "grpc.default_authority": both[0]}
            options = [*options, *balance.items()]
        return secure_channel(target, credentials, options)

    return open_channel


# A proxy could spread only whole connections, since TLS hides the calls from it.
for _module in (grpc, grpc.aio):
    _module.secure_channel = _spreading(_module.secure_channel)
