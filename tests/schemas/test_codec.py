import json
import shutil
import tracemalloc
from datetime import datetime
from io import BytesIO
from pathlib import Path
from zoneinfo import ZoneInfo

import fastavro
import pytest

from earmark_schemas import avsc, codec, reference
from earmark_schemas.codec import FOLDER, INDEX, Codec
from earmark_schemas.commands import CreateBudget, Reserve
from earmark_schemas.errors import Unreadable

RESERVE = {"id": "7", "root_id": "R", "reservation_id": "V", "node_id": "N", "amounts": {"MONEY": 5}}


def framed(schema, record):
    """As a sender with nothing but the schema would write it."""
    fastavro.schemaless_writer(body := BytesIO(), schema, record)
    return b"\xc3\x01" + bytes.fromhex(avsc.fingerprint_of(schema)) + body.getvalue()


def test_the_committed_schemas_are_fresh():
    committed = {path.name: path.read_text() for path in FOLDER.iterdir() if path.is_file()}
    assert committed == dict(avsc.files()), "Run `python -m earmark_schemas.avsc`."


def test_the_message_reference_is_fresh():
    page = Path(__file__).parents[2] / "docs" / "messages.md"
    assert page.read_text() == reference.page(), "Run `python -m earmark_schemas.reference > docs/messages.md`."


def test_no_two_schemas_share_a_fingerprint():
    index = json.loads((FOLDER / INDEX).read_text())
    assert len(set(index.values())) == len(index)


def test_the_codec_writes_what_plain_avro_writes():
    assert Codec().encode(Reserve(**RESERVE)) == framed(avsc.schema_of(Reserve), RESERVE)


def test_remembered_fields_are_neither_shared_nor_kept_without_bound():
    writer = Codec()
    tracemalloc.start()
    for n in range(9000):
        message = Reserve(**RESERVE | {"node_id": f"{n:0500}", "amounts": {f"{n:05000}": n}, "root_id": "R" * 500})
        assert writer.decode(writer.encode(message)) == message
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 8 << 20


def test_the_two_moments_of_a_repeated_hour_are_not_confused():
    writer, first = Codec(), datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
    for moment in first, first.replace(fold=1):
        read = writer.decode(writer.encode(CreateBudget(id="7", root_id="R", node_id="R", deadline=moment)))
        assert read.deadline.timestamp() == moment.timestamp()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    copy = Path(shutil.copytree(FOLDER, tmp_path / "avro"))
    for module in avsc, codec:
        monkeypatch.setattr(module, "FOLDER", copy)
    codec._fingerprints.cache_clear()
    yield copy
    codec._fingerprints.cache_clear()


def test_a_superseded_schema_stays_readable_once_it_is_kept_in_old(folder):
    old = avsc.schema_of(Reserve)
    old["fields"] = [field for field in old["fields"] if field["name"] not in ("kind", "action_class")]
    with pytest.raises(Unreadable, match="not known here"):
        Codec().decode(framed(old, RESERVE))

    (folder / "old").mkdir(exist_ok=True)
    (folder / "old" / "Reserve-0.avsc").write_text(json.dumps(old))
    (folder / INDEX).write_text(dict(avsc.files())[INDEX])
    codec._fingerprints.cache_clear()
    assert Codec().decode(framed(old, RESERVE)) == Reserve(**RESERVE)
