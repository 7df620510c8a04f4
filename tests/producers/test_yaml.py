import pytest

from earmark._yaml import FileError, load, loads
from earmark_schemas.money import parse_amount

TEXT = "# budgets\nname: café\nitems:\n  - no\n  - 007\n  - 1.10\n  - null\n"


def read(text):
    return loads(text.encode(), "f.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_scalars_stay_text_and_know_their_line_however_the_file_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "f.yaml"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    top = load(path).mapping()
    assert (top["name"].text(), top["name"].file, top["items"].line) == ("café", str(path), 3)
    assert [(n.text(), n.line) for n in top["items"].sequence()] == [("no", 4), ("007", 5), ("1.10", 6), ("null", 7)]


def test_known_keys_match_in_any_case_and_a_near_miss_is_suggested():
    assert list(read("Alert-At: 80").fields(["alert_at", "limit"])) == ["alert_at"]
    with pytest.raises(FileError, match=r"^f.yaml:2: unknown key 'limt'. Did you mean 'limit'\?"):
        read("alert_at: 80\nlimt: 5").fields(["alert_at", "limit"])


def test_nothing_is_an_empty_mapping_or_list():
    assert read("---\n# to do\n").mapping() == read("a:").mapping()["a"].mapping() == {}
    assert read("").sequence() == []


def test_a_merge_fills_in_only_what_was_left_out():
    merged = read("a: &a {x: 1, y: 2}\nb:\n  y: 3\n  <<: *a").mapping()["b"].mapping()
    assert {key: node.text() for key, node in merged.items()} == {"x": "1", "y": "3"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"limit: 1\nlimit: 2", ":2: 'limit' was already given on line 1"),
        (b"limit: 1\nLIMIT: 2", ":2: 'LIMIT' was already given on line 1"),
        (b"\nlimit: 1,5", ":2: '1,5' is ambiguous"),
        (b"limit:", ":1: expected one value, but found nothing"),
        (b"limit: [1]", ":1: expected one value, but found a list"),
        (b"- limit", ":1: expected `name: value` lines, but found a list"),
        (b"", ":1: 'limit' is missing"),
        (b"colour: red", ":1: unknown key 'colour'. Use one of: limit"),
        (b"limit:\n\ta: 1", ":2: is not valid YAML.*not tabs"),
        ("a:\xa01\nlimit: 2".encode(), ":2: .*no-break spaces"),
        (b"limit: 1\n---\nlimit: 2", ":3: a second document"),
        ("limit: 1\n# café au lait".encode("cp1252"), ":2: .*Save it as UTF-8"),
        ("limit: 1".encode("utf-16-le"), ":1: .*Save it as UTF-8"),
        (b"limit: &a [*a]", ":1: .*used inside itself"),
        pytest.param(b"- " * 5000, ": is nested", id="deep"),
        pytest.param(b"#" * (8 * 2**20 + 1), ": is larger", id="large"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(content, message):
    with pytest.raises(FileError, match="^f.yaml" + message):
        loads(content, "f.yaml").fields(["limit"], required=["limit"])["limit"].parse(
            lambda text: parse_amount("MONEY", text)
        )


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileError, match=r"absent\.yaml: cannot be read: No such file"):
        load(tmp_path / "absent.yaml")
