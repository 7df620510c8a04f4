import re
from itertools import combinations

import pytest

from dashboards.generate import files
from earmark_reducer.metrics import CATALOGUE, HISTOGRAMS
from tests.dashboards.tools import BOARDS, FOLDER, PANELS, RULES

EXPORTED = {*CATALOGUE, *(f"{name}_{part}" for name in HISTOGRAMS for part in ("bucket", "sum", "count"))}
QUERIES = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
EXPRESSIONS = [*QUERIES, *(rule["expr"] for rule in RULES.values())]


def test_the_committed_files_are_fresh():
    wanted = files()
    stale = [path.name for path, text in wanted.items() if path.read_text() != text]
    assert not stale, "Run `python -m dashboards`."
    assert set(FOLDER.glob("json/*")) <= set(wanted)


def test_only_exported_metrics_are_queried():
    menus = [variable["query"] for board in BOARDS for variable in board["templating"]["list"]]
    assert set(re.findall(r"earmark_(\w+)", " ".join(EXPRESSIONS + menus))) <= EXPORTED


def test_rates_are_taken_of_counters_alone_and_before_any_sum():
    arguments = re.findall(r"\b(?:rate|irate|increase)\((\w+)", " ".join(EXPRESSIONS))
    assert arguments
    assert all(name.endswith(("_total", "_bucket", "_sum", "_count")) for name in arguments)


def test_every_selector_filters_on_the_workers_and_every_rate_follows_the_zoom():
    for query in QUERIES:
        for rest in re.split(r"\b(?:earmark|process)_\w+", query)[1:]:
            assert rest.startswith('{job=~"$job", instance=~"$instance"'), query
        assert set(re.findall(r"\brate\([^\[]*\[(.*?)\]", query)) <= {"$__rate_interval"}


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board["uid"])
def test_a_dashboard_is_fixed_and_its_panels_explain_themselves(board):
    assert board["editable"] is False
    source, *menus = board["templating"]["list"]
    assert source["name"] == "datasource"
    assert all(menu["multi"] for menu in menus)
    for panel in board["panels"]:
        targets = panel["targets"]
        assert PANELS[panel["title"]] is panel
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["type"] != "timeseries" or panel["options"]["legend"]["showLegend"]
        assert {each["datasource"]["uid"] for each in [panel, *targets, *menus]} == {"${datasource}"}
        assert len({target["refId"] for target in targets}) == len(targets)
        used = {name for target in targets for name in re.findall(r"\$([a-z]\w*)", target["expr"])}
        assert used <= {menu["name"] for menu in menus}


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board["uid"])
def test_no_panel_covers_another(board):
    places = [panel["gridPos"] for panel in board["panels"]]
    cells = [{(p["x"] + x, p["y"] + y) for x in range(p["w"]) for y in range(p["h"])} for p in places]
    assert not any(one & other for one, other in combinations(cells, 2))
    assert max(place["x"] + place["w"] for place in places) == 24
