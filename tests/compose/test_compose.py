"""What can be checked of the containers without running one."""

import re
from pathlib import Path

import yaml

from earmark_cli.broker import TUNING
from earmark_cli.jvm import KAFKA_VERSION
from tests.compose.stack import services
from tests.dashboards.tools import BOARDS, REPOSITORY

DOCKERFILE = (REPOSITORY / "compose/Dockerfile").read_text()


def source_of(name, path):
    """The file in the repository that a service sees at a path."""
    [volume] = [volume for volume in services()[name]["volumes"] if Path(path).is_relative_to(volume["target"])]
    return Path(volume["source"]) / Path(path).relative_to(volume["target"])


def test_images_are_pinned_and_ports_stay_on_loopback():
    images = [service["image"] for service in services().values() if "build" not in service]
    for image in *images, *re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE):
        assert re.search(r":v?\d+\.\d+\.\d+", image)
    assert {port["host_ip"] for service in services().values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_every_server_has_a_health_check_and_a_volume_of_its_own():
    servers = [service for name, service in services().items() if name not in ("topics", "traffic")]
    assert all(service["healthcheck"]["test"] for service in servers)
    volumes = {volume["source"] for service in servers for volume in service["volumes"] if volume["type"] == "volume"}
    assert len(volumes) == len(servers)


def test_only_the_demo_profile_makes_traffic():
    assert {name: each["profiles"] for name, each in services().items() if "profiles" in each} == {"traffic": ["demo"]}


def test_the_image_does_not_run_as_root():
    assert int(re.findall(r"^USER (\d+)$", DOCKERFILE, re.MULTILINE)[-1]) > 0


def test_kafka_is_the_launchers_version_with_its_tuning():
    kafka = services()["kafka"]
    assert kafka["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert {name: kafka["environment"].get(f"KAFKA_{name.upper().replace('.', '_')}") for name in TUNING} == TUNING


def test_grafana_is_pointed_at_prometheus_and_the_dashboards():
    def read(name, path):
        return yaml.safe_load(source_of(name, path).read_text())

    [source] = read("grafana", "/etc/grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{services()['prometheus']['ports'][0]['target']}"
    scrapes = read("prometheus", "/etc/prometheus/prometheus.yml")["global"]
    assert source["jsonData"]["timeInterval"] == scrapes["scrape_interval"]
    [provider] = read("grafana", "/etc/grafana/provisioning/dashboards/earmark.yml")["providers"]
    assert len(list(source_of("grafana", provider["options"]["path"]).glob("*.json"))) == len(BOARDS) == 3
    home = services()["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert source_of("grafana", home).is_file()
