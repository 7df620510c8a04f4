"""Runs Apache Kafka's own jars on the user's Java, in processes that cannot outlive this one."""

import functools
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from earmark_schemas.errors import EarmarkError

if TYPE_CHECKING:
    from jgo.maven import Artifact

KAFKA_VERSION = "4.4.0"
OLDEST_JAVA = 17

# Not log4j's binding, whose dependencies silently downgrade kafka-clients.
_JARS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_INSTALL_JAVA = (
    f"Install Java {OLDEST_JAVA} or later (`apt install default-jre-headless` or `brew install openjdk`), "
    "and put it on PATH or set JAVA_HOME."
)
# Polling the parent's id works where the alternatives do not: Linux's parent-death signal fires when the starting
# thread ends, and a pipe stays open for as long as any forked child lives.
_WATCHDOG = """
import os, signal, sys, time
while os.getppid() == int(sys.argv[1]):
    time.sleep(0.1)
os.killpg(0, signal.SIGKILL)
"""


class BrokerError(EarmarkError):
    """The local Kafka broker could not start, or stopped by itself."""


def find_java() -> str:
    """The Java in JAVA_HOME, or else on PATH, if it can run Kafka. No Java is ever downloaded."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on PATH"
        raise BrokerError(f"A local Kafka needs Java, and there is none {where}. {_INSTALL_JAVA}")
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace")
    version = re.search(r'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)  # Java 8 calls itself 1.8.
    if version is None:
        raise BrokerError(f"`{java} -version` did not give a version. {_INSTALL_JAVA}")
    if int(version[1]) < OLDEST_JAVA:
        raise BrokerError(f"{java} is Java {version[1]}, too old for Kafka {KAFKA_VERSION}. {_INSTALL_JAVA}")
    return os.path.abspath(java)


@functools.cache
def class_path() -> str:
    """Kafka's jars, downloaded from Maven Central the first time and then read from Maven's local repository."""
    try:
        import jgo
    except ImportError:
        raise BrokerError(
            "A local Kafka needs Earmark's `kafka` extra. In a checkout, run `pip install '.[kafka]'` "
            "or `uv sync --extra kafka`; elsewhere, `pip install jgo`."
        ) from None
    try:
        # Not jgo.build, which may fetch a JDK of its own to sort the jars into modules.
        jars = [_fetch(artifact) for artifact in jgo.resolve(_JARS)]
    except (OSError, RuntimeError) as error:
        raise BrokerError(
            f"Could not download Kafka {KAFKA_VERSION} from Maven Central ({type(error).__name__}). "
            "Check the network, any proxy settings and the free disk space; only the first start downloads."
        ) from error
    return os.pathsep.join(map(str, jars))


def _fetch(artifact: "Artifact") -> Path:
    jar = artifact.resolve()
    if not zipfile.is_zipfile(jar):  # jgo takes the remains of an interrupted download for the whole.
        jar.unlink()
        jar = artifact.resolve()
    return jar


def java_command() -> list[str]:
    """The command line, up to the name of one of Kafka's main classes. It opens no JMX port."""
    return [
        find_java(),
        "-Xmx512m",
        "-XX:+ExitOnOutOfMemoryError",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
        "-cp",
        class_path(),
    ]


@contextmanager
def tethered_group() -> Iterator[int]:
    """A process group that is killed when this process dies, however it dies. The terminal's Ctrl-C misses it."""
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(os.getpid())]
    with subprocess.Popen(
        command, process_group=0, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as watchdog:
        try:
            yield watchdog.pid
        finally:
            watchdog.kill()
