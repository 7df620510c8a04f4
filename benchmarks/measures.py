"""What the parts share: tables, percentiles and a process's use of the machine."""

import secrets
import subprocess
import time
from concurrent.futures import wait
from contextlib import contextmanager

import psutil

from earmark_reducer.topics import create_topics
from earmark_schemas.connection import Cluster
from tests.workers import COMMAND


def header(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def chosen(options, rows):
    return {name: value for name, value in rows.items() if name.startswith(tuple(options.only or [""]))}


def percentiles(seconds):
    """The median and the 99th, in milliseconds, once the first fifth has warmed things up."""
    seconds = sorted(seconds[len(seconds) // 5 :])
    return 1e3 * seconds[len(seconds) // 2], 1e3 * seconds[len(seconds) * 99 // 100]


def latency(seconds):
    return "{:.1f} / {:.1f}".format(*percentiles(seconds))


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def megabytes(process):
    return process.memory_info().rss >> 20


@contextmanager
def fresh_cluster(options, create=create_topics):
    cluster = Cluster(options.servers, f"{secrets.token_hex(4)}.")
    create(cluster)
    yield cluster
    admin = cluster.admin()
    wait(admin.delete_topics([name for name in admin.list_topics().topics if cluster.prefix in name]).values())


def run(arguments):
    """An `earmark` command's seconds and peak resident megabytes."""
    started, resident = time.perf_counter(), 0
    with psutil.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            resident = max(resident, process.memory_info().rss >> 20)
            time.sleep(0.01)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, resident
