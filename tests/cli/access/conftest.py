"""One broker that speaks only TLS, takes passwords and OAuth tokens, and has the ACLs that `earmark acls` prints."""

import shlex
import subprocess
from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter

from earmark_cli.access import ROLES
from earmark_cli.broker import HOST
from earmark_reducer.topics import create_topics
from earmark_schemas.connection import Cluster
from tests.brokers import ADMIN, login, sasl_broker
from tests.workers import Worker, earmark, eventually

_OAUTH = "listener.name.client.oauthbearer."


@dataclass
class Secured:
    address: str
    certificate: Path

    def as_user(self, user, prefix="earmark.", **changes):
        return Cluster(self.address, prefix, login(user) | self._tls() | changes)

    def by_token(self, user, callback):
        oauth = {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.config": user, "oauth_cb": callback}
        return Cluster(self.address, properties=self._tls() | oauth)

    def set_up(self, prefix, keep=lambda binding: True):
        """Make the topics, and give each role's user the printed ACLs."""
        cluster = self.as_user(ADMIN, prefix)
        create_topics(cluster, 2)
        printed = earmark("acls", "--prefix", prefix, *(f"{role}=User:{role}" for role in ROLES)).stdout
        wanted = list(filter(keep, (binding for line in printed.splitlines() for binding in bindings(line))))
        admin = cluster.admin()
        for created in admin.create_acls(wanted).values():
            created.result()
        everything = AclBindingFilter("any", None, "any", None, None, "any", "any")
        eventually(lambda: set(wanted) <= set(admin.describe_acls(everything).result()))

    def _tls(self):
        return {"security.protocol": "SASL_SSL", "ssl.ca.location": str(self.certificate)}


def bindings(line):
    """What kafka-acls would make of its arguments. A JVM for each line would take too long."""
    kinds = {"topic": "topic", "group": "group", "transactional-id": "transactional_id"}
    parser = ArgumentParser()
    parser.add_argument("--add", action="store_true", required=True)
    for name in "allow-principal", "resource-pattern-type":
        parser.add_argument(f"--{name}", required=True)
    for name in "operation", *kinds:
        parser.add_argument(f"--{name}", action="append", default=[])
    given = parser.parse_args(shlex.split(line))
    for kind in kinds.values():
        for name in getattr(given, kind):
            for operation in given.operation:
                operation = operation.replace("Configs", "_configs")
                yield AclBinding(
                    kind, name, given.resource_pattern_type, given.allow_principal, "*", operation, "allow"
                )


@pytest.fixture(scope="session")
def secured(java, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=kafka -addext"
    subprocess.run([*request.split(), f"subjectAltName=IP:{HOST}"], cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "key.pem").read_text() + (folder / "certificate.pem").read_text())
    properties = {
        "listener.security.protocol.map": "CLIENT:SASL_SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "both.pem",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        f"{_OAUTH}sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="nobody";'
        ),
        # So that a connection ends with its token, unless the client brings a new one.
        f"{_OAUTH}connections.max.reauth.ms": 3_600_000,
    }
    with sasl_broker(folder / "kafka", [*ROLES, "stranger"], properties) as broker:
        made = Secured(broker.address, folder / "certificate.pem")
        made.set_up("earmark.")
        yield made
        broker.kill()


@pytest.fixture(scope="module")
def reducer(secured, tmp_path_factory):
    with Worker(secured.as_user("reducer"), tmp_path_factory.mktemp("reducer")) as worker:
        yield worker
        worker.stop()
