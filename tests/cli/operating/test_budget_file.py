import pytest

from earmark_cli.amounts import limits_of
from earmark_cli.budget_file.reading import read
from earmark_schemas.errors import EarmarkError
from tests.cli.operating.desk import DOLLAR


@pytest.fixture
def root_of(tmp_path):
    def root_of(lines, encoding="utf-8", newline="\n"):
        text = "budgets:\n  acme:\n" + "".join(f"    {line}\n" for line in lines.splitlines())
        (file := tmp_path / "budgets.yaml").write_text(text, encoding, newline=newline)
        [root] = read(file)
        return root

    return root_of


@pytest.mark.parametrize(
    ("lines", "limits"),
    [
        ("limits: $12.50", [("MONEY", None, 12_500_000_000)]),
        ("limits: 0.1", [("MONEY", None, 100_000_000)]),
        ("limits: 1.1250", [("MONEY", None, 1_125_000_000)]),
        ("limits: 1_000/Day", [("MONEY", "DAY", 1000 * DOLLAR)]),
        ("LIMITS:\n  Money: 1,000 per week", [("MONEY", "WEEK", 1000 * DOLLAR)]),
        ("limits: $1,500/month, $5/hour", [("MONEY", "MONTH", 1500 * DOLLAR), ("MONEY", "HOUR", 5 * DOLLAR)]),
        ("limits: [$1,500/month, $5/hour]", [("MONEY", "MONTH", 1500 * DOLLAR), ("MONEY", "HOUR", 5 * DOLLAR)]),
        ("limits: [500, 100/hour]", [("MONEY", None, 500 * DOLLAR), ("MONEY", "HOUR", 100 * DOLLAR)]),
        ("limits: {model-tokens: [2,000,000/day]}", [("MODEL_TOKENS", "DAY", 2_000_000)]),
        ("limits: {money: $1,500/day, retries: 3}", [("RETRIES", None, 3), ("MONEY", "DAY", 1500 * DOLLAR)]),
        ("resources: [Searches]\nlimits: {searches: 0}", [("Searches", None, 0)]),
        ("currency: eur\nlimits: €3", [("MONEY", None, 3 * DOLLAR)]),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_limits_mean_what_was_typed(root_of, lines, limits, encoding, newline):
    assert list(limits_of(root_of(lines, encoding, newline).settings)) == limits


def test_names_and_labels_stay_text(root_of):
    root = root_of("budgets:\n  no:\n  007:\n    labels: {team: off, code: 1.10}\n  null:")
    assert [child.name for child in root.children] == ["no", "007", "null"]
    assert root.children[1].settings.labels == {"team": "off", "code": "1.10"}


def test_the_other_settings_are_read_in_any_case(root_of):
    settings = root_of(
        "zone: america/new_york\nAlert-At: [95,50,100]\nprotected: {Validation: 5}\n"
        "policy: {Corrections: Manual, retention: 30 Days, attempt timeout: 90s}"
    ).settings
    assert (settings.zone, settings.alert_at) == ("America/New_York", [50, 95, 100])
    assert settings.protected == {"VALIDATION": {"MONEY": 5 * DOLLAR}}
    policy = settings.policy
    assert (policy.corrections, policy.retention_ms, policy.attempt_timeout_ms) == ("MANUAL", 30 * 86_400_000, 90_000)


@pytest.mark.parametrize(
    ("lines", "line", "cause"),
    [
        ("limts: 5", 3, "Did you mean 'limits'?"),
        ("limits: 5\nLimits: 6", 4, "already given on line 3"),
        ("limits:\n  mony: 5", 4, "Did you mean 'MONEY'?"),
        ("limits:\n  money:", 4, "has no amount"),
        ("limits:\n  - 5/day\n  - 6/day", 5, "$6/day repeats $5/day"),
        ("limits: 1,5", 3, "ambiguous"),
        ("limits: $60.000/month", 3, "ambiguous"),
        ("limits: [500,100/hour]", 3, "ambiguous"),
        ("limits: [$1,5]", 3, "ambiguous"),
        ("limits: 5/year", 3, "not a period"),
        ("limits: -5", 3, "negative"),
        ("limits: €5", 3, "not in USD"),
        ("limits: {model_calls: 1.5}", 3, "whole numbers"),
        ("guarantee: 5/month", 3, "only `limits` have a period"),
        ("alert_at: [0.8]", 3, "like 80%"),
        ("zone: Europe/Pariss", 3, "Did you mean 'Europe/Paris'?"),
        ("policy: {retention: 7}", 3, "like 90s"),
        ("policy: {corrections: yes}", 3, "none, manual, automatic"),
        ("budgets:\n  a:\n    currency: EUR", 5, "only a root"),
        ("budgets:\n  a/b:", 4, "slash"),
        (
            "limits: 5/hour\nbudgets:\n  a: {guarantee: 3}\n  b: {guarantee: 3}",
            2,
            "$6, which is over its limit of $5/hour",
        ),
        ("guarantee: 5\nprotected: {validation: 6}", 2, "Raise the guarantee"),
    ],
)
def test_a_mistake_gets_its_file_line_and_cause(root_of, lines, line, cause):
    with pytest.raises(EarmarkError) as refused:
        root_of(lines)
    assert f"budgets.yaml:{line}: " in str(refused.value)
    assert cause in str(refused.value)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "budgets:\n"])
def test_an_empty_file_is_not_an_empty_tree(tmp_path, text):
    (file := tmp_path / "budgets.yaml").write_text(text)
    with pytest.raises(EarmarkError, match="no budgets"):
        read(file)
