"""What `export` and `import` say about a backup."""

import sys

from earmark_cli.backup.archive import Summary
from earmark_cli.lines import print_json
from earmark_cli.terminal import safe


def tell(headline: str, summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print(safe(headline))
        print(f"  Taken at: {summary.taken_at:%Y-%m-%d %H:%M:%S} UTC")
        print(f"  Roots: {summary.roots:,}")
        print(f"  Events: {summary.events:,}")
        print(f"  Open attempts: {summary.open_attempts:,}")
    for gap in summary.gaps:
        print(f"earmark: warning: the backup has a gap. {safe(gap)}", file=sys.stderr)
    if summary.unread:
        counts = ", ".join(f"{count:,} on {name}" for name, count in summary.unread.items())
        print(
            f"earmark: warning: the backup lacks commands that no reducer had read: {safe(counts)}. That is usual "
            "while executors run. For a move, stop them, let the reducers catch up, and export again.",
            file=sys.stderr,
        )
