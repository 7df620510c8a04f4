"""The core against the model, with Hypothesis choosing what happens next. `duel.py` has the checks."""

from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from earmark_schemas.codec import MESSAGES
from earmark_schemas.commands import Command
from tests.model.forms import FORMS
from tests.model.traffic import WEIGHTS
from tests.reducer.ledger.duel import Duel


class CoreAndModel(RuleBasedStateMachine):
    duel = None

    @initialize(seed=st.integers(0, 2**32))
    def open_root(self, seed):
        self.folder = TemporaryDirectory()
        self.duel = Duel(Path(self.folder.name) / "store", seed)

    @rule(kind=st.sampled_from(list(WEIGHTS)))
    def send(self, kind):
        self.duel.send(self.duel.traffic.command(kind))

    @rule(commands=st.integers(5, 20))
    def send_a_mix(self, commands):
        for _ in range(commands):
            self.duel.step()

    @rule()
    def let_time_pass(self):
        self.duel.traffic.wait()
        self.duel.step()

    @rule(action=st.sampled_from(["commit", "restart", "restore"]))
    def disturb(self, action):
        getattr(self.duel.rig, action)()
        self.duel.step()

    def teardown(self):
        if self.duel:
            with self.folder:
                try:
                    self.duel.wind_up()
                finally:
                    self.duel.close()


TestCoreAndModel = CoreAndModel.TestCase
TestCoreAndModel.settings = settings(
    max_examples=20,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def test_the_traffic_has_every_type_of_command():
    types = {message.__struct_config__.tag for message in MESSAGES.values() if issubclass(message, Command)}
    assert types == FORMS.keys() == WEIGHTS.keys() - {"repeat", "observe"} | {"attempt_cost_observation"}
