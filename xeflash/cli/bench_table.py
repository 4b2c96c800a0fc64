"""The benchmark's results as text."""

from collections.abc import Iterator

from ..bench.results import Case, Results
from .table import table

_FIGURES = ("ms", "device ms", "GFLOP/s", "share", "error", "first s")


def as_text(results: Results, details: bool = False) -> str:
    versions = (f"{name} {results.versions[name]}" for name in results.peers)
    ours = f"xeflash {results.versions[results.ours[0]]} ({results.interface})"
    parts = [
        f"{results.hardware}; {', '.join([ours, *versions])}\n{_limits(results)}",
        *(_comparison(results, device) for device in results.ours),
        _details(results) if details else "",
        "\n".join(_notes(results)),
    ]
    return "\n\n".join(filter(None, parts))


def _limits(results: Results) -> str:
    limits = results.limits
    peaks = ", ".join(f"{dtype} {flops / 1e9:,.0f}" for dtype, flops in limits.flops.items())
    bandwidth = f"{limits.bandwidth / 1e9:,.1f} GB/s" if limits.bandwidth else "unknown"
    return (
        f"{limits.basis} peak: {peaks or 'unknown'} GFLOP/s; {limits.basis} bandwidth: {bandwidth}"
    )


def _comparison(results: Results, device: str) -> str:
    header = [f"on {device}", "dtype", "shape", *_FIGURES]
    header += [*(f"{peer} ms" for peer in results.peers), *["speedup"] * bool(results.peers)]
    rows = [header]
    for case in results.cases:
        row = [case.workload.name, case.dtype, str(case.workload), *_figures(results, case, device)]
        for peer in results.peers:
            row.append(_milliseconds(case.timings[peer].median if peer in case.timings else None))
        if results.peers:
            row.append(f"{ratio:.2f}" if (ratio := results.speedup(case, device)) else "-")
        rows.append(row)
    text = table(rows, left=3)
    if summary := results.summary(device):
        text += (
            "\nagainst the fastest peer in each of {cases} cases: geometric mean "
            "{geometric_mean:.2f}, worst {worst:.2f} ({worst_case})".format(**summary)
        )
    return text


def _figures(results: Results, case: Case, name: str) -> list[str]:
    if (timing := case.timings.get(name)) is None:
        return ["-"] * 6
    share = case.share(name, results.limits)
    limit = "bw" if case.workload.decodes else "pk"
    limit = f"of {case.bandwidth / 1e9:.0f} GB/s" if case.bandwidth else limit
    return [
        _milliseconds(timing.median),
        _milliseconds(timing.device_seconds),
        f"{case.gflops(name):,.0f}",
        "-" if share is None else f"{share:.0%} {limit}",
        f"{timing.chosen.error:.0e}",
        f"{timing.chosen.first_call:.2f}",
    ]


def _details(results: Results) -> str:
    rows = [["workload", "dtype", "contender", "form", *_FIGURES]]
    for case in results.cases:
        for name, timing in case.timings.items():
            labels = [case.workload.name, case.dtype, name, timing.chosen.form]
            rows.append(labels + _figures(results, case, name))
    return table(rows, left=4)


def _notes(results: Results) -> Iterator[str]:
    yield "Times are medians. A share is of the peak for the dtype (pk) or of the bandwidth (bw)."
    yield from (f"note: {note}" for note in results.notes)
    for case in results.cases:
        skipped = (name for name in results.peers if name in case.skipped)
        yield from (f"note: {case}, {name} is left out: {case.skipped[name]}" for name in skipped)


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.{3 if seconds < 1e-3 else 2}f}"
