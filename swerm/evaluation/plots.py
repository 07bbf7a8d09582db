"""What the report's charts show. Verifiers that are compared share each chart, and keep one colour throughout."""

from collections.abc import Mapping

import numpy as np

from swerm.evaluation.arrays import verdicts_of
from swerm.evaluation.charts import Axis, Chart, Line, Point
from swerm.evaluation.figures import Evaluation
from swerm.evaluation.metrics import BINS

COLOURS = 6
MOST_BANDS = 3
"""More intervals than this would hide each other."""
END_LABEL_CHARS = 11
ROC_POINTS = 200
HISTOGRAM_BINS = 20
FEWEST_ROWS_A_BIN = 10

Results = Mapping[str, Evaluation]


def style_of(number: int) -> str:
    """Of the verifier at this place among those compared."""
    return f"colour{number % COLOURS}"


def _end_labels(results: Results) -> dict[str, str]:
    """Long names are told by their numbers, which the legend gives."""
    if len(results) == 1:
        return dict.fromkeys(results, "verifier")
    if all(len(name) <= END_LABEL_CHARS for name in results):
        return {name: name for name in results}
    return {name: f"verifier {number}" for number, name in enumerate(results, 1)}


def best_of_k(results: Results) -> Chart:
    first = next(iter(results.values()))
    random, most = first.curve.verifier[1].value, first.curve.most
    lines = []
    for number, (name, result) in enumerate(results.items()):
        rates = result.curve.verifier
        gains = [(k, (rate - rates[1]).interval) for k, rate in rates.items()]
        lower = [(float(k), max(random + edges[0], 0)) for k, edges in gains if edges]
        upper = [(float(k), min(random + edges[1], 1)) for k, edges in gains if edges]
        band = [*lower, *reversed(upper)] if len(results) <= MOST_BANDS else []
        lines.append(Line(name, style_of(number), [(k, rate.value) for k, rate in rates.items()], band))
    lines.append(Line("perfect pick", "oracle", list(first.curve.oracle.items())))
    lines.append(Line("random pick", "chance", [(1, random), (most, random)]))
    heights = [y for line in lines for _, y in (*line.points, *line.band)]
    caption = "The resolve rate of the top-scored of k attempts"
    caption += ", with all policies pooled." if first.is_pooled else "."
    if lines[0].band:
        caption += " Shading is the 95% interval of the gain over a random pick."
    return Chart(
        "Best of k",
        caption,
        Axis.of_counts("k, the attempts to pick from", most),
        Axis.fitted("Resolved", heights, percent=True),
        lines,
        _end_labels(results) | {"perfect pick": "perfect", "random pick": "random"},
    )


def _roc_points(result: Evaluation) -> list[Point]:
    """The share of each label that passes, as the threshold falls through the scores."""
    resolved, scores = verdicts_of(result.rows), result.rows["score"].to_numpy()
    distinct, levels = np.unique(-scores, return_inverse=True)
    kept = np.unique(np.linspace(0, len(distinct) - 1, ROC_POINTS).round().astype(int))
    unresolved_passed, resolved_passed = (
        (np.bincount(levels, label).cumsum() / label.sum())[kept].tolist() for label in (1 - resolved, resolved)
    )
    return [(0.0, 0.0), *zip(unresolved_passed, resolved_passed, strict=True)]


def roc(results: Results) -> Chart:
    lines = [Line(name, style_of(at), _roc_points(result)) for at, (name, result) in enumerate(results.items())]
    return Chart(
        "Ranking",
        "What each threshold on the score accepts. The area under a line is its AUC.",
        Axis.fitted("Unresolved attempts accepted", [0, 1], percent=True),
        Axis.fitted("Resolved attempts accepted", [0, 1], percent=True),
        [*lines, Line("random score", "chance", [(0, 0), (1, 1)])],
    )


def _reliability_line(name: str, style: str, result: Evaluation) -> Line:
    """The bins hold about equal numbers of rows, since bins of equal width would put close scores all in one."""
    resolved, scores = verdicts_of(result.rows), result.rows["score"].to_numpy()
    bin_count = int(np.clip(len(scores) // FEWEST_ROWS_A_BIN, 2, BINS))
    edges = np.quantile(scores, np.arange(1, bin_count) / bin_count)
    _, bins, sizes = np.unique(np.searchsorted(edges, scores), return_inverse=True, return_counts=True)
    mean_scores, rates = ((np.bincount(bins, values) / sizes).tolist() for values in (scores, resolved))
    radii = (1.5 + 6 * np.sqrt(sizes / len(scores))).round(1).tolist()
    return Line(name, style, list(zip(mean_scores, rates, strict=True)), dots=radii)


def reliability(results: Results) -> Chart:
    lines = [_reliability_line(name, style_of(at), result) for at, (name, result) in enumerate(results.items())]
    x = Axis.fitted("Score", [score for line in lines for score, _ in line.points])
    rates = [rate for line in lines for _, rate in line.points]
    y = Axis.fitted("Resolved", [*rates, x.low, x.high], percent=True)
    lines.append(Line("perfect calibration", "chance", [(x.low, x.low), (x.high, x.high)]))
    return Chart("Calibration", "The resolve rate of each bin of scores. A larger dot has more attempts.", x, y, lines)


def score_histogram(name: str, result: Evaluation) -> Chart:
    """Each label's share of its own rows, so that the rarer label shows too."""
    resolved, scores = result.rows["resolved"].to_numpy(), result.rows["score"].to_numpy()
    x = Axis.fitted("Score", [scores.min(), scores.max()])
    lines = []
    for label, own in (("resolved", scores[resolved]), ("unresolved", scores[~resolved])):
        counts, edges = np.histogram(own.clip(x.low, x.high), HISTOGRAM_BINS, (x.low, x.high))
        steps = list(zip(edges.repeat(2)[1:-1].tolist(), (counts / len(own)).repeat(2).tolist(), strict=True))
        lines.append(Line(label, label, steps, band=[(x.low, 0), *steps, (x.high, 0)]))
    y = Axis.fitted("Share of the label", [0, *(share for line in lines for _, share in line.points)], percent=True)
    return Chart(f"Scores of {name}", "The less the two overlap, the better.", x, y, lines)


def charts(results: Results) -> list[Chart]:
    has_a_choice = next(iter(results.values())).curve.most > 1
    shared = [best_of_k(results)] if has_a_choice else []
    shared += [roc(results), reliability(results)]
    return [*shared, *(score_histogram(name, result) for name, result in results.items())]
