"""OAuth callbacks for Kafka's unsecured JWT validator. The setting sasl.oauthbearer.config names the user."""

import json
import time
from base64 import urlsafe_b64encode

LIFE_SECONDS = 8
LEAK = "a-client-secret-that-must-stay-secret"


def _part(fields):
    return urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")


HEADER = _part({"alg": "none"})


def fetch(user):
    now = time.time()
    return f"{HEADER}.{_part({'sub': user, 'iat': now - 1, 'exp': now + LIFE_SECONDS})}.", now + LIFE_SECONDS


def forge(_):
    return LEAK, time.time() + 3600


def fail(_):
    raise RuntimeError(f"The identity provider refused {LEAK}")
