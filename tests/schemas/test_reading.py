import json
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import msgspec
import pytest

from earmark_schemas.codec import Codec
from earmark_schemas.commands import Cost, FinishAttempt, ListBudgets, Quantity, Query, Reserve
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import Unreadable
from earmark_schemas.reading import Oversized, checked, read_command

CODEC = Codec()
TOKEN = "Zq3vX9kLm2Pw7RtY5uBn8c"
FINISH = {"type": "finish_attempt", "id": "7", "root_id": "R", "attempt_id": "A", "attempt_token": TOKEN}
FINISH |= {"outcome": "FAILED", "cost": {"actual": {"amount": 5, "units": "MONEY"}}}
RESERVE = Reserve(id="7", root_id="R", reservation_id="V", node_id="N", amounts={"MONEY": 5})
AVRO = CODEC.encode(RESERVE)
AMOUNTS = b"\x02\x0aMONEY\x0a\x00"  # One block of one entry, and the end of the map.


def refusal(data):
    with pytest.raises(Unreadable) as raised:
        read_command(data, CODEC)
    assert TOKEN[:12] not in str(raised.value) and TOKEN[-12:] not in str(raised.value)
    assert CODEC.encode(Decision(id=raised.value.command_id or "", message=str(raised.value)))
    return raised.value


def with_json(name, text):
    return json.dumps(FINISH | {name: "?"}).replace('"?"', text).encode()


def with_amounts(data):
    assert AMOUNTS in AVRO
    return AVRO.replace(AMOUNTS, data)


def respelt(command, byte, **change):
    """The changed command, with this in place of the first byte that differs."""
    before, after = CODEC.encode(command), bytearray(CODEC.encode(msgspec.structs.replace(command, **change)))
    assert read_command(bytes(after), CODEC) != command
    after[next(place for place, was in enumerate(before) if after[place] != was)] = byte
    return bytes(after)


def test_json_and_avro_give_the_same_command():
    command = read_command(with_json("cost", '{"actual": [], "observed_at": "2027-03-01T12:00:00.1239+01:00"}'), CODEC)
    assert command.cost.observed_at == datetime(2027, 3, 1, 11, 0, 0, 123000, UTC)
    assert read_command(CODEC.encode(command), CODEC) == command
    assert read_command(b"\xef\xbb\xbf" + msgspec.json.encode(command), CODEC) == command


@pytest.mark.parametrize("amount", ["-1", "1.5", "5.0", "1e3", '"5"', "true", "null", str(10**17 + 1), "9" * 5000])
def test_an_amount_is_a_whole_number_in_range(amount):
    assert refusal(with_json("cost", f'{{"actual": {{"units": "MONEY", "amount": {amount}}}}}')).command_id == "7"


@pytest.mark.parametrize(
    "time",
    [
        "0001-01-01T00:00:00+23:59",
        "1970-01-01T00:00:00+14:00",
        "8999-12-31T23:59:59-14:00",
        "2027-03-01T12:00:00",
        "2027-02-30T12:00:00Z",
    ],
)
def test_a_time_has_a_zone_and_a_plausible_year(time):
    assert "observed_at" in str(refusal(with_json("cost", f'{{"actual": [], "observed_at": "{time}"}}')))


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"null", b"[]", b"7", b"{", b"{}", b"\xff\xfe{\0}\0", b'{"id": "\xff"}', b"[" * 60_000),
        *(with_json(name, '"\\ud800"') for name in ("id", "attempt_id", "attempt_token")),
        with_json("cost", '{"actual": ' * 5000 + "1" + "}" * 5000),
        with_json("cost", "NaN"),
        with_json("attempt_id", json.dumps("é" * 257, ensure_ascii=False)),
        json.dumps(FINISH).encode() * 2,
        json.dumps(FINISH)[:-1].encode() + b', "type": "query"}',
    ],
    ids=lambda data: repr(data[-20:]),
)
def test_malformed_json_is_unreadable(data):
    assert str(refusal(data))


def test_the_last_of_a_repeated_key_counts_in_either_encoding():
    repeated = msgspec.json.encode(RESERVE).replace(b'"MONEY":5', b'"MONEY":9,"MONEY":5')
    assert read_command(repeated, CODEC) == RESERVE
    assert read_command(with_amounts(b"\x04\x0aMONEY\x12\x0aMONEY\x0a\x00"), CODEC) == RESERVE


@pytest.mark.parametrize("token", [TOKEN, f"{TOKEN[:11]}'{TOKEN[11:]}", f"a`b{TOKEN}\n", TOKEN[:12]])
def test_a_misplaced_token_is_not_quoted(token):
    for fault in {"type": token}, {"outcome": token}, {token: 1}, {"cost": token}, {"cost": {token: 1}}:
        assert refusal(json.dumps(FINISH | fault).encode()).command_id == "7"


def test_a_mistyped_word_is_quoted():
    assert "'SUCCESS' - at `$.outcome`" in str(refusal(with_json("outcome", '"SUCCESS"')))
    assert "`provider_usage_ids`" in str(refusal(with_json("provider_usage_ids", "1")))


def test_an_oversized_record_is_refused_with_its_id():
    error = refusal(with_json("attempt_token", json.dumps("x" * 65_536)))
    assert (type(error), error.command_id) == (Oversized, "7")


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(AVRO + b"\0", id="trailing bytes"),
        pytest.param(AVRO[10:], id="a bare body"),
        pytest.param(b"\0\0\0\0\x01" + AVRO[10:], id="a registry's framing, with no registry"),
        pytest.param(AVRO[:2] + bytes(8) + AVRO[10:], id="an unknown fingerprint"),
        pytest.param(AVRO[:10] + b"\xfe" * 8 + b"\x01", id="a huge length"),
        pytest.param(AVRO[:10] + b"\x01" + AVRO[11:], id="a negative length"),
        pytest.param(AVRO[:11] + b"\xff" + AVRO[12:], id="bad UTF-8"),
        pytest.param(with_amounts(b"\xfe" * 8 + b"\x01"), id="a huge count"),
        pytest.param(with_amounts(b"\x02\x0aMONEY" + b"\xff" * 20 + b"\x01\x00"), id="a 21-byte varint"),
        pytest.param(with_amounts(b"\x02\x0aMONEY\x01\x00"), id="a negative amount"),
        pytest.param(with_amounts(AMOUNTS + b"\x08"), id="an enum index past the end"),
        pytest.param(respelt(RESERVE, 1, kind="SOFT"), id="an enum index of -1"),
        pytest.param(respelt(RESERVE, 1, ttl_ms=0), id="a union index of -1"),
        pytest.param(respelt(ListBudgets(id="7", root_id="R"), 7, managed=True), id="a boolean of 7"),
        pytest.param(CODEC.encode(Decision(id="7")), id="not a command"),
    ],
)
def test_malformed_avro_is_unreadable(data):
    assert str(refusal(data))


def test_avro_that_is_cut_short_anywhere_is_unreadable():
    data = CODEC.encode(read_command(json.dumps(FINISH).encode(), CODEC))
    assert all(str(refusal(data[:length])) for length in range(len(data)))


def test_whatever_is_read_from_damaged_bytes_is_a_valid_command():
    """fastavro takes an index of -1 as the last, and any byte as a boolean. The types still hold."""
    random, accepted = Random(0), 0
    finish = read_command(json.dumps(FINISH).encode(), CODEC)
    for data in AVRO, CODEC.encode(finish), msgspec.json.encode(finish):
        for place in range(len(data)):
            for patch in b"", b"\x01", b"\x07", b"\xff" * 9 + b"\x01", b"\xfe" * 9 + b"\x01", random.randbytes(1):
                try:
                    command = read_command(data[:place] + patch + data[place + 1 :], CODEC)
                except Unreadable as error:
                    assert TOKEN[:12] not in str(error) and TOKEN[-12:] not in str(error)
                else:
                    accepted += 1
                    assert CODEC.decode(CODEC.encode(command)) == command == checked(command)
    assert accepted > 100


@pytest.mark.parametrize("amount", [1.9, 5.0, True, Decimal(5), -1, 2**64, object()])
def test_an_amount_built_in_python_is_checked_before_avro_could_round_it(amount):
    cost = Cost(actual=[Quantity(amount, "MONEY")])
    with pytest.raises(Unreadable):
        checked(FinishAttempt(id="7", root_id="R", attempt_id="A", attempt_token=TOKEN, outcome="FAILED", cost=cost))


@pytest.mark.parametrize("field", ["id", "node_id"])
@pytest.mark.parametrize("text", ["\ud800", "é" * 257, ""], ids=["surrogate", "long", "empty"])
def test_text_built_in_python_is_checked_too(field, text):
    with pytest.raises(Unreadable):
        checked(Query(**{"id": "7", "root_id": "R", "node_id": "R", field: text}))
