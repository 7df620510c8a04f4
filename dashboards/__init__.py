"""The Grafana dashboards and the alert rules, as code. `python -m dashboards` writes the files that are committed."""

import warnings

# The classic model is the one that Grafana provisions from files.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
