"""Runs verbs in this process, which is far quicker than starting one, and plays the executors beside them."""

import json
from hashlib import sha256
from typing import NamedTuple

import pytest

from earmark_cli.main import main
from earmark_cli.operating import connect, look_up, new_id
from earmark_schemas.commands import CommitAttempt, Cost, FinishAttempt, Quantity
from tests.workers import flags

DOLLAR = 10**9
TOKEN = "token"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Desk:
    def __init__(self, target, root, folder, capsys):
        self.target, self.root, self.file = target, root, folder / "budgets.yaml"
        self._capsys = capsys

    def run(self, *arguments):
        """ROOT in an argument stands for the root's id, and the other way round in the output."""
        arguments = [str(argument).replace("ROOT", self.root) for argument in arguments]
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr("sys.argv", ["earmark", *arguments, *flags(self.target)])
            main()
        out, err = self._capsys.readouterr()
        code = ended.value.code
        status, err = (1, err + code) if isinstance(code, str) else (code, err)
        return Result(status, out.replace(self.root, "ROOT"), err.replace(self.root, "ROOT"))

    def ok(self, *arguments):
        result = self.run(*arguments)
        assert result.status == 0, result
        return result

    def write(self, settings):
        """A budget file with these settings for the root."""
        self.file.write_text(json.dumps({"budgets": {self.root: settings}}, indent=1))
        return self.file

    def apply(self, settings, *options):
        return self.ok("apply", self.write(settings), *options)

    def id(self, path):
        return path.replace("ROOT", self.root)

    def budget(self, path):
        with connect(self.target) as link:
            return look_up(link, self.root, self.id(path))

    def send(self, kind, /, **fields):
        fields = {name: self.id(value) if isinstance(value, str) else value for name, value in fields.items()}
        with connect(self.target) as link:
            return link.ask(kind(id=new_id(), root_id=self.root, **fields))

    def commit(self, path, dollars, **fields):
        fields = {"attempt_id": new_id(), "action_id": "ask", "executor_id": "agent/llm"} | fields
        token_hash = sha256(TOKEN.encode()).hexdigest()
        return self.send(
            CommitAttempt, node_id=path, token_hash=token_hash, amounts={"MONEY": dollars * DOLLAR}, **fields
        )

    def finish(self, grant, dollars=None):
        cost = None if dollars is None else Cost(actual=[Quantity(dollars * DOLLAR, "MONEY")])
        decision = self.send(
            FinishAttempt, attempt_id=grant.attempt_id, attempt_token=TOKEN, outcome="SUCCEEDED", cost=cost
        )
        assert decision.code == "OK"

    def spend(self, path, dollars, **fields):
        self.finish(self.commit(path, dollars, **fields), dollars)
