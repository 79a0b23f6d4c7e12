"""The result of one workload: stored as a line of JSON, and shown as a row of a Markdown table."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    workload: str
    # All that must be the same for this outcome to stand in for another race.
    settings: dict[str, object]
    seconds: dict[str, float]
    memory_mib: dict[str, int]
    # The fastest peer that counts, and its time over that of `mr`.
    peer: str | None
    ratio: float | None
    # Why the comparison is not valid.
    problem: str | None

    def append_to(self, path: Path) -> None:
        with path.open("a") as file:
            print(json.dumps(asdict(self)), file=file)


def load_outcomes(path: Path | None) -> list[Outcome]:
    lines = path.read_text().splitlines() if path and path.exists() else []
    return [Outcome(**json.loads(line)) for line in lines]


def format_markdown(rows: list[dict[str, str]]) -> str:
    """A table of the columns that have a value in any row."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_row(outcome: Outcome) -> dict[str, str]:
    times = outcome.seconds
    shown = {engine: f"{time:.{2 if time >= 0.5 else 3}f}" for engine, time in times.items()}
    both = "mr" in times and "ready-made" in times
    return {
        "Workload": outcome.workload,
        "mr (s)": shown.get("mr", ""),
        "mr (MiB)": str(outcome.memory_mib.get("mr", "")),
        "Fastest peer": outcome.peer or "",
        "Peer (s)": shown.get(outcome.peer or "", ""),
        "Ratio": f"{outcome.ratio:.2f}x" if outcome.ratio else "",
        "Time over ready-made": f"{times['mr'] / times['ready-made']:.2f}x" if both else "",
        "Floor (s)": shown.get("floor", ""),
        "Problem": outcome.problem or "",
    }


def format_summary(outcomes: list[Outcome]) -> str:
    table = format_markdown([_format_row(outcome) for outcome in outcomes])
    ratios = [outcome.ratio for outcome in outcomes if outcome.ratio]
    if not ratios:
        return table
    mean = statistics.geometric_mean(ratios)
    return f"{table}\n\nGeometric mean of {len(ratios)} of {len(outcomes)} workloads: {mean:.2f}x"
