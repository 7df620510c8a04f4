"""Runs the compose file's services as plain processes, with their own commands, settings and health checks.

Only what a container would have provided is changed: host names become loopback, each port a free one, and each
volume a folder. Prometheus also scrapes each second.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from earmark_cli.broker import HOST, free_port
from earmark_cli.jvm import java_command, tethered_group
from tests.dashboards.tools import REPOSITORY, require
from tests.workers import COMMAND, eventually

PROGRAMS = {
    "earmark": COMMAND,
    "python": [sys.executable],
    "earmark-traffic": [sys.executable, str(REPOSITORY / "compose/traffic.py")],
}


@cache
def services():
    require("docker-compose")
    command = ["docker-compose", "--file", REPOSITORY / "compose/compose.yaml", "--profile=demo", "config"]
    done = subprocess.run([*command, "--format=json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


class Stack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.processes = {}
        self._ports = defaultdict(free_port)
        self._group = self.enter_context(tethered_group())

    def port(self, name, inside):
        return self._ports[name, int(inside)]

    def address(self, name, inside):
        return f"{HOST}:{self.port(name, inside)}"

    def volume(self, name, target):
        return self.folder / name / target.lstrip("/")

    def start(self, name):
        """As compose does, once what it depends on is ready."""
        service = services()[name]
        for other, need in service.get("depends_on", {}).items():
            if need["condition"] == "service_healthy":
                self.await_health(other)
            else:
                assert self.processes[other].wait(120) == 0, self.log(other)
        self._mount(name)
        environment = {key: self._local(name, value) for key, value in service.get("environment", {}).items()}
        if name == "kafka":
            command = self._configure_kafka(environment)
        else:
            command = self._command(name, ["prometheus"] * (name == "prometheus") + service["command"])
        with (self.folder / f"{name}.log").open("ab") as log:
            environment["PATH"] = os.environ["PATH"]
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=self._group)
        self.processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def stop(self, name):
        self.processes[name].terminate()
        assert self.processes[name].wait(120) == 0, self.log(name)

    def is_healthy(self, name):
        kind, *check = services()[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return subprocess.run(self._command(name, check), capture_output=True).returncode == 0

    def await_health(self, name):
        eventually(lambda: self.processes[name].poll() is not None or self.is_healthy(name), 120)
        assert self.processes[name].poll() is None, self.log(name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()[-3000:]

    def prometheus(self, path, **parameters):
        url = f"http://{self.address('prometheus', 9090)}/api/v1/{path}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as reply:
            return json.load(reply)["data"]

    def _command(self, name, words):
        program, *arguments = (self._local(name, word) for word in words)
        return [*PROGRAMS.get(program, [program]), *arguments]

    def _local(self, name, text):
        def address(found):
            host, between, port = found.groups()
            return f"{HOST}{between}{self.port(host if host in services() else name, port)}"

        if text == "9464":
            return str(self.port(name, text))
        text = re.sub(rf"\b({'|'.join(services())}|0\.0\.0\.0|127\.0\.0\.1)([:/])(\d{{4,5}})\b", address, text)
        for volume in services()[name].get("volumes", []):
            target = volume["target"]
            text = re.sub(rf"(?<![\w/]){re.escape(target)}(?![\w/.])", str(self.volume(name, target)), text)
        return text.replace("0.0.0.0", HOST).replace("scrape_interval: 5s", "scrape_interval: 1s")

    def _mount(self, name):
        for volume in services()[name].get("volumes", []):
            place = self.volume(name, volume["target"])
            place.parent.mkdir(parents=True, exist_ok=True)
            if volume["type"] == "bind":
                place.write_text(self._local(name, Path(volume["source"]).read_text()))
            else:
                place.mkdir(exist_ok=True)

    def _configure_kafka(self, environment):
        """The class that the image's start script runs turns the variables into settings, and formats the volume."""
        folders = {kind: self.folder / "kafka" / kind for kind in ("default", "mounted", "final")}
        for folder in folders.values():
            folder.mkdir()
        for file in "server.properties", "log4j2.yaml", "tools-log4j2.yaml":
            (folders["default"] / file).touch()
        options = [f"--{kind}-configs-dir={folder}" for kind, folder in folders.items()]
        command = [*java_command(), "kafka.docker.KafkaDockerWrapper", "setup", *options]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return [*java_command(), "kafka.Kafka", str(folders["final"] / "server.properties")]
