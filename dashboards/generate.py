"""The text of each generated file."""

import json
import re
from pathlib import Path
from typing import Final

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import alerts, budgets, health, settlement
from earmark_reducer.metrics import CATALOGUE, HISTOGRAMS, PREFIX

FOLDER: Final = Path(__file__).parent
RULES: Final = FOLDER / "alerts.yml"
MANUAL: Final = FOLDER.parent / "docs" / "monitoring.md"
_TABLE_HEAD: Final = "| Metric | Type | Labels | Meaning |\n| --- | --- | --- | --- |\n"


def files() -> dict[Path, str]:
    texts = {
        FOLDER / "json" / f"{board.uid}.json": json.dumps(board, cls=JSONEncoder, sort_keys=True, indent=2) + "\n"
        for board in (budgets.build(), settlement.build(), health.build())
    }
    rules = yaml.safe_dump(alerts.RULES, sort_keys=False, width=110)
    texts[RULES] = f"# Written by `python -m dashboards` from alerts.py.\n{rules}"
    before, _, after = MANUAL.read_text().partition(_TABLE_HEAD)
    texts[MANUAL] = before + _TABLE_HEAD + _catalogue() + re.sub(r"\A(\|.*\n)*", "", after)
    return texts


def _catalogue() -> str:
    rows = [(name, "counter" if name.endswith("_total") else "gauge", *entry) for name, entry in CATALOGUE.items()]
    rows += [(name, "histogram", (), text) for name, text in HISTOGRAMS.items()]
    return "".join(
        f"| `{PREFIX}{name}` | {kind} | {', '.join(labels)} | {text} |\n" for name, kind, labels, text in rows
    )
