"""What every dashboard and panel has in common."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Final, TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

from dashboards.queries import Queries

Panel = timeseries.Panel | stat.Panel | bargauge.Panel
_Panel = TypeVar("_Panel", timeseries.Panel, stat.Panel, bargauge.Panel)

_TAG: Final = "earmark"
_DATASOURCE: Final = options.DataSourceRef("prometheus", "${datasource}")
# Keeps $__rate_interval at two minutes or more, which spans any ordinary change of a shard's owner.
_SHORTEST_STEP: Final = "30s"
_WIDTH: Final = 24

q: Final = Queries("$__rate_interval", 'job=~"$job", instance=~"$instance"', 'root=~"$root", budget=~"$budget"')
_VARIABLES: Final = {
    "job": "earmark_shards",
    "instance": 'earmark_shards{job=~"$job"}',
    "root": f"earmark_budget_frozen{{{q.workers}}}",
    "budget": f'earmark_budget_frozen{{{q.workers}, root=~"$root"}}',
}


def graph(title: str, description: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` are by legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = timeseries.Panel().height(8).fill_opacity(10).axis_soft_min(0).show_points(options.VisibilityMode.AUTO)
    panel.legend(legend.placement(options.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
    return _filled(panel, title, description, unit, queries)


def number(title: str, description: str, unit: str, queries: dict[str, str]) -> stat.Panel:
    panel = stat.Panel().height(5).graph_mode(options.BigValueGraphMode.NONE).color_mode(options.BigValueColorMode.NONE)
    panel.text_mode(options.BigValueTextMode.VALUE_AND_NAME).reduce_options(_last()).max_data_points(1000)
    return _filled(panel, title, description, unit, queries)


def bars(title: str, description: str, unit: str, queries: dict[str, str], colours: dict[float, str]) -> bargauge.Panel:
    """`colours` are by the value at which each starts. The first also serves below its value."""
    steps = [model.Threshold(value or None, colour) for value, colour in colours.items()]
    panel = bargauge.Panel().height(10).orientation(options.VizOrientation.HORIZONTAL).reduce_options(_last()).min(0)
    panel.display_mode(options.BarGaugeDisplayMode.BASIC).value_mode(options.BarGaugeValueMode.COLOR)
    # Without a display name, Grafana leaves a lone bar unnamed.
    [legend] = queries
    panel.display_name(legend.replace("{{", "${__field.labels.").replace("}}", "}"))
    panel.thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    return _filled(panel, title, description, unit, queries)


def board(name: str, title: str, rows: Sequence[Sequence[Panel]], by_budget: bool = False) -> model.Dashboard:
    links = dashboard.DashboardLink("Earmark").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    built = dashboard.Dashboard(f"Earmark / {title}").uid(f"earmark-{name}").tags([_TAG]).readonly()
    built.time("now-1h", "now").refresh("30s").tooltip(model.DashboardCursorSync.CROSSHAIR)
    built.link(links.include_vars(True).keep_time(True))
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for label in _VARIABLES if by_budget else ("job", "instance"):
        built.with_variable(_variable(label))
    spanned = (panel.span(_WIDTH // len(row)) for row in rows for panel in row)
    for place, panel in enumerate(spanned, 1):
        built.with_panel(panel.id(place))
    return built.build()


def _filled(panel: _Panel, title: str, description: str, unit: str, queries: dict[str, str]) -> _Panel:
    for ref_id, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(ref_id).datasource(_DATASOURCE).expr(expression).legend_format(legend)
        if "$__rate_interval" in expression:
            target.interval(_SHORTEST_STEP)
        panel.with_target(target.range() if isinstance(panel, timeseries.Panel) else target.instant())
    return panel.title(title).description(description).unit(unit).datasource(_DATASOURCE)


def _last() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _variable(label: str) -> dashboard.QueryVariable:
    """Multi-valued, as only then does Grafana escape a value for a regular expression."""
    variable = dashboard.QueryVariable(label).label(label.capitalize()).datasource(_DATASOURCE)
    variable.query(f"label_values({_VARIABLES[label]}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    variable.multi(True).include_all(True).all_value(".+").current(model.VariableOption(True, "All", "$__all"))
    return variable.allow_custom_value(False).sort(model.VariableSort.ALPHABETICAL_ASC)
