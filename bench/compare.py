#!/usr/bin/env python3
"""Runs every engine on every workload, and gives docs/performance.md its table and chart."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
WORKLOADS = ["wordcount", "windows", "join", "bigstate"]
COLOURS = {
    "Leister, Rust": "#0f766e",
    "Leister, SQL": "#5eb8ad",
    "Flink, 1 s": "#c2410c",
    "Flink, 10 s": "#f0a070",
    "Bytewax": "#a16207",
    "Plain loop": "#94a3b8",
}

Results = dict[str, dict[str, Any]]


def race(workload: str, runs: int, contestants: dict[str, list[str]], *options: str) -> Results:
    words = [word for contestant in contestants.values() for word in contestant]
    command = [str(ROOT / "bench/bench.py"), "run", workload, "--json", f"--runs={runs}"]
    printed = subprocess.check_output([*command, *words, *options])
    return dict(zip(contestants, json.loads(printed)["results"], strict=True))


def measure(workload: str) -> Results:
    rust, leister, job = (
        shlex.quote(str(path))
        for path in [BUILT / workload, BUILT / "leister", ROOT / f"examples/{workload}.sql"]
    )
    main = {
        "Flink, 1 s": ["--peer", "flink-heap"],
        "Leister, Rust": ["--cmd", rust + " {input} {output} --state {state}"],
        "Plain loop": ["--peer", "loop"],
    }
    others = {"Flink, 10 s": ["--peer", "flink-heap"]}
    if workload != "bigstate":
        variables = "--var input={input} --var output={output} --state {state}"
        main["Leister, SQL"] = ["--cmd", f"{leister} run {job} {variables}"]
    if workload in ("wordcount", "windows"):
        others["Bytewax"] = ["--peer", "bytewax"]
    seldom = "--flink-conf=execution.checkpointing.interval=10s"
    results = race(workload, 3, main) | race(workload, 1, others, seldom)
    for result in results.values():
        result["times"] = result["net_records_per_s"] / results["Flink, 1 s"]["net_records_per_s"]
    return results


def table(measured: dict[str, Results]) -> str:
    def cell(result: dict[str, Any] | None) -> str:
        form = "{times:.1f}×, {wall_s:.2f} s, {peak_rss_mib:,.0f} MiB"
        return form.format(**result) if result else ""

    rows = [["", *(f"`{workload}`" for workload in measured)], ["---"] * (len(measured) + 1)]
    rows += [[name, *(cell(it.get(name)) for it in measured.values())] for name in COLOURS]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(measured: dict[str, Results]) -> str:
    most = max(it["times"] for results in measured.values() for it in results.values())
    parts = ['<text x="16" y="26" font-size="15">Net throughput, as a multiple of Flink\'s</text>']
    y = 44
    for workload, results in measured.items():
        parts.append(f'<text x="16" y="{y + 12}" font-weight="bold">{workload}</text>')
        for name in filter(results.__contains__, COLOURS):
            times = results[name]["times"]
            width = 450 * times / most
            parts += [
                f'<text x="200" y="{y + 12}" text-anchor="end">{name}</text>',
                f'<rect x="208" y="{y}" width="{width:.1f}" height="15" fill="{COLOURS[name]}"/>',
                f'<text x="{214 + width:.1f}" y="{y + 12}">{times:.1f}×</text>',
            ]
            y += 19
        y += 14
    frame = f'width="720" height="{y}"'
    font = 'font-family="sans-serif" font-size="12" fill="#1e293b"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}><rect {frame} fill="#fff"/>'
    return "\n".join([start, *parts, "</svg>\n"])


def main() -> None:
    measured = {workload: measure(workload) for workload in sys.argv[1:] or WORKLOADS}
    print(table(measured))
    if not sys.argv[1:]:
        (ROOT / "docs/speed.svg").write_text(chart(measured), encoding="utf-8")


if __name__ == "__main__":
    main()
