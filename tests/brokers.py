"""Kafka set-ups for tests. Those on the launcher need the `java` fixture.

For extra server properties or a proxy, use the launcher itself:
`LocalBroker(folder, properties={...}, advertised_port=proxy_port)`.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from earmark_cli.broker import HOST, TUNING, LocalBroker, free_port, new_cluster_id

# testcontainers' Kafka module runs Confluent's start scripts and only accepts its version numbers, so Apache's own
# image will not do. Confluent Platform 7.9 is Apache Kafka 3.9.
IMAGE = "confluentinc/cp-kafka:7.9.0"

ADMIN = "admin"


def docker_answers():
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        with closing(DockerClient(timeout=5).client) as client:
            return client.ping()
    except (DockerException, OSError):
        return False


@contextmanager
def kafka_container():
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer(IMAGE).with_kraft()
    for name, value in TUNING.items():
        container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", value)
    with ExitStack() as stack:
        stack.callback(container.stop)
        yield container.start(timeout=120)  # Its own `with` allows only 30 seconds.


@contextmanager
def cluster(folder, properties=None, advertised_ports=(None, None, None)):
    """Three running nodes, with ids 1 to 3, that survive the loss of any one."""
    controllers = {node: free_port() for node in (1, 2, 3)}
    cluster_id = new_cluster_id()
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@{HOST}:{port}" for node, port in controllers.items()),
        "default.replication.factor": 3,
        "min.insync.replicas": 2,
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
        **(properties or {}),
    }
    nodes = [
        LocalBroker(
            folder / f"node-{node}",
            properties=shared | {"node.id": node},
            advertised_port=advertised_port,
            controller_port=port,
            cluster_id=cluster_id,
        )
        for (node, port), advertised_port in zip(controllers.items(), advertised_ports, strict=True)
    ]
    try:
        with ThreadPoolExecutor(len(nodes)) as pool:
            list(pool.map(LocalBroker.start, nodes))
        yield nodes
    finally:
        for node in nodes:
            node.kill()  # The last node cannot shut down cleanly, having no quorum.


def bootstrap(nodes):
    return ",".join(node.address for node in nodes)


def sasl_broker(folder, users, properties=None):
    """An unstarted broker where `users` log in by SASL/PLAIN, and all but ADMIN may do only what ACLs allow."""
    logins = " ".join(f'user_{user}="{password(user)}"' for user in [ADMIN, *users])
    secured = {
        "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {logins};"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # Only the node's own listeners admit anyone without a login.
        "super.users": f"User:{ADMIN};User:ANONYMOUS",
    }
    return LocalBroker(folder, properties=secured | (properties or {}))


def password(user):
    return f"{user}-test-password"


def login(user):
    """The librdkafka properties with which `user` logs in to a `sasl_broker`."""
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user,
        "sasl.password": password(user),
    }
