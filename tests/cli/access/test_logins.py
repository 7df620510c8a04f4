import time

import pytest

import earmark as sdk
from earmark._link import open_link
from earmark_schemas.errors import EarmarkError
from tests.cli.access import tokens
from tests.traffic import create, query
from tests.workers import Worker, earmark, eventually, flags

WRONG = "a-wrong-password-that-must-stay-secret"


@pytest.fixture(autouse=True)
def importable(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))


def test_oauth_serves_the_reducer_the_sdk_and_the_cli_past_a_tokens_life(secured, root, tmp_path):
    named, fetched = f"{tokens.__name__}:fetch", []

    def fetch(user):
        fetched.append(time.time())
        return tokens.fetch(user)

    executor = secured.by_token("executor", fetch)
    with Worker(secured.by_token("reducer", named), tmp_path) as worker:
        with open_link(secured.by_token("operator", tokens.fetch)) as link:
            link.ask(create(root), timeout_seconds=60)
        client = sdk.connect(str(executor), properties=executor.properties, timeout_seconds=60)
        with client, client.task(f"{root}/job") as task:
            # Idle for so long that every connection's first token has expired.
            expired_at = time.time() + tokens.LIFE_SECONDS + 1
            eventually(lambda: time.time() > expired_at)
            with task.attempt("search", money="2") as attempt:
                attempt.report(money="1.25")
        done = earmark("status", root, *flags(secured.by_token("operator", named)))
        assert "$1.25" in done.stdout, done.stderr
        worker.stop()
    assert max(fetched) > expired_at - tokens.LIFE_SECONDS
    assert tokens.HEADER not in worker.log.read_text()


@pytest.mark.parametrize("verb", ["status", "doctor", "run", "export"])
def test_a_wrong_password_is_named_and_not_shown(secured, tmp_path, verb):
    more = {"run": ["--state-dir", tmp_path, "--metrics-port=0"], "export": [tmp_path / "backup"]}.get(verb, [])
    done = earmark(verb, *more, *flags(secured.as_user("operator", **{"sasl.password": WRONG})))
    said = done.stdout + done.stderr
    assert (done.returncode, "Invalid username or password" in said) == (1, True), said
    assert WRONG not in said
    assert "Traceback" not in said


def test_a_refused_login_or_certificate_does_not_wait_for_the_timeout(secured, root):
    for change, cause in ({"sasl.password": WRONG}, "password"), ({"ssl.ca.location": "probe"}, "certificate"):
        with open_link(secured.as_user("executor", **change)) as link, pytest.raises(EarmarkError, match=cause):
            link.submit(query(root), timeout_seconds=3600).result(20)


@pytest.mark.parametrize(("callback", "cause"), [("fail", "oauth_cb"), ("forge", "did not accept")])
def test_a_callback_that_fails_is_named_and_its_words_are_not_shown(secured, callback, cause):
    done = earmark("status", *flags(secured.by_token("operator", f"{tokens.__name__}:{callback}")))
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert tokens.LEAK not in done.stderr
