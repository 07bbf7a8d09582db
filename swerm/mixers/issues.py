"""Finds the same issue under different ids, by its text without the scaffold's template.

Known templates are cut off at their markers. For any other, the text is split into phrases, and a phrase that many
tasks share counts as template. Two texts hold the same issue if they are equal, or one holds nearly all of the other.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

# What stands before and after the issue, in the prompts of the common scaffolds. They are cut off in this order.
# `prompt.issue` cuts less, since it must never lose a word of the issue. Here, finding every copy of an issue matters
# more, so these marks count wherever they stand.
_FRAMES = [
    ("<pr_description>", "</pr_description>"),
    ("<issue_description>", "</issue_description>"),
    ("<github_issue>", "</github_issue>"),
    ("<problem_statement>", "</problem_statement>"),
    ("<issue>", "</issue>"),
    ("[ISSUE]", "[/ISSUE]"),
    ("--- BEGIN ISSUE ---", "--- END ISSUE ---"),
    ("Here's the issue text:\nISSUE:", "\nINSTRUCTIONS:"),
    ("Please solve this issue:", "You can execute bash commands"),
    ("# Problem Statement\n", "IMPORTANT: You should ONLY"),
    ("Task Description:\n", "Current terminal state:"),
]
_PREAMBLE = "Consider the following PR description:"
_DEMONSTRATION_END = "--- END OF DEMONSTRATION ---"

MOST_SHARERS = 8
"""A phrase of more tasks than this, or a whole text of more repositories, is a template's."""
MOST_WORDINGS = 16
"""How many different texts of one task are compared by their phrases, which bounds the number of pairs."""
LEAST_LETTERS = 12
"""A shorter text or phrase, such as "Fix the bug", tells no task from another."""
LEAST_CONTAINED_LETTERS = 40
LEAST_REPEATED_LETTERS = 100
"""A shorter text that many tasks hold is more likely an instruction than their one issue."""
CONTAINED_SHARE = 0.9


def issue_in(task: str) -> tuple[str, bool]:
    """The issue in a task's text, and whether a known template was cut off."""
    issue = task.rpartition(_DEMONSTRATION_END)[2]
    is_cut = False
    for opening, closing in _FRAMES:
        inside, is_closed, _ = issue.partition(opening)[2].rpartition(closing)
        if is_closed:
            issue, is_cut = inside, True
    return issue.strip().removeprefix(_PREAMBLE), is_cut


def _phrases_of(issues: pl.Series) -> pl.Series:
    """Each text's phrases, of lower-case letters and digits only."""
    # A text that was pasted as JSON has its line ends escaped.
    breaks = [": ", ". ", "? ", "! ", "<", ">", "\\n", "\\r", "\\t"]
    text = issues.str.replace_many(breaks, ["\n"]).str.to_lowercase()
    return text.str.replace_all(r"[^\p{L}\p{N}\n]+", "").str.split("\n")


@dataclass(frozen=True)
class Issues:
    of_row: pl.DataFrame
    """By `digest`, the hash of each row's `issue`, or null where its text names none."""
    same: pl.DataFrame
    """Pairs of `issue` and `other` that differ in wording only, in both orders."""

    def with_other_wordings(self, issues: pl.Series) -> pl.Series:
        issues = issues.drop_nulls().unique()
        return pl.concat([issues, self.same.filter(pl.col("issue").is_in(issues.implode()))["other"]])


def _unseen(rows: pl.DataFrame, column: str, seen: set[int]) -> pl.DataFrame:
    """One row for each hash in this column that is not in `seen`, to which it is then added."""
    rows = rows.unique(column)
    rows = rows.filter(pl.Series([value not in seen for value in rows[column]], dtype=pl.Boolean))
    seen.update(rows[column])
    return rows


def _issues_of(texts: pl.DataFrame) -> pl.DataFrame:
    """Each text's phrases, and two hashes: `issue` of its letters alone, and `wording` of its phrases as they break."""
    cut = pl.DataFrame(list(map(issue_in, texts["task"])), {"body": pl.String, "is_cut": pl.Boolean}, orient="row")
    is_cut = cut["is_cut"] | texts.get_column("is_statement", default=False)
    issues = texts.select("text", is_cut=is_cut, phrase=_phrases_of(cut["body"]))
    letters = pl.col("phrase").list.join("")
    issues = issues.with_columns(issue=letters.hash(), letters=letters.str.len_bytes())
    issues = issues.filter(pl.col("letters") >= LEAST_LETTERS)
    return issues.with_columns(wording=pl.col("phrase").list.join(" ").hash())


def _one_row_a_phrase(issues: pl.DataFrame) -> pl.DataFrame:
    """`is_end` marks the first and the last phrase of each text."""
    phrases = issues.select("issue", "wording", "phrase").explode("phrase").filter(pl.col("phrase") != "")
    wording = pl.col("wording")
    return phrases.select(
        "issue",
        phrase=pl.col("phrase").hash(),
        letters=pl.col("phrase").str.len_bytes(),
        is_end=wording.ne_missing(wording.shift(1)) | wording.ne_missing(wording.shift(-1)),
    )


def _read(batches: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Each row's issue, whether each issue is known to be free of a template (`is_cut`), and its phrases.

    Only hashes are kept, and each text is read once.
    """
    rows, texts, phrases = [], [], []
    seen_texts: set[int] = set()
    seen_wordings: set[int] = set()
    for batch in batches:
        batch = batch.with_columns(pl.col("task").fill_null("")).with_columns(text=pl.col("task").hash())
        rows.append(batch.select("digest", "text"))
        issues = _issues_of(_unseen(batch, "text", seen_texts))
        texts.append(issues.select("text", "issue", "is_cut"))
        phrases.append(_one_row_a_phrase(_unseen(issues, "wording", seen_wordings)))
    all_texts = pl.concat(texts)
    of_row = pl.concat(rows).unique("digest").join(all_texts, "text").select("digest", "issue")
    return of_row, all_texts.group_by("issue").agg(pl.col("is_cut").any()), pl.concat(phrases)


def _contained(phrases: pl.DataFrame, cut_issues: pl.DataFrame) -> pl.DataFrame:
    """The pairs of issues of which one holds the other. `phrases` has no template's phrases."""
    phrases = phrases.filter(pl.col("letters") >= LEAST_LETTERS)
    sizes = phrases.group_by("issue").agg(size=pl.col("letters").sum()).join(cut_issues, "issue")
    shared = phrases.filter(pl.col("phrase").is_duplicated())
    pairs = shared.join(shared, "phrase", suffix="_other").filter(pl.col("issue") != pl.col("issue_other"))
    pairs = pairs.group_by("issue", other="issue_other").agg(
        common=pl.col("letters").sum(), common_ends=(pl.col("is_end") & pl.col("is_end_other")).sum()
    )
    pairs = pairs.join(sizes, "issue").join(sizes, left_on="other", right_on="issue", suffix="_other")
    smaller, larger = pl.min_horizontal("size", "size_other"), pl.max_horizontal("size", "size_other")
    # Two texts that begin or end alike may share a template that too few tasks have for it to be known as one.
    ends = pl.when(pl.col("is_cut") | pl.col("is_cut_other")).then(0).otherwise("common_ends")
    needed = pl.when(ends == 0).then(CONTAINED_SHARE * smaller).when(ends == 1).then(smaller).otherwise(larger)
    is_same = (pl.col("common") >= needed) & (pl.col("common") >= LEAST_CONTAINED_LETTERS)
    return pairs.filter(is_same).select("issue", "other")


def _repeated(phrases: pl.DataFrame, common: pl.DataFrame, cut_issues: pl.DataFrame) -> pl.DataFrame:
    """Pairs, in both orders, of an issue with no template around it and each text that holds it.

    Many attempts with ids and texts of their own make their issue's phrases `common`, as a template's are. But a
    template's phrases are also in many repositories, or in no issue that is known to be free of one.
    """
    is_of_few_issues = pl.col("cut_owners").is_between(1, MOST_SHARERS) & (pl.col("repos") <= MOST_SHARERS)
    phrases = phrases.filter(pl.col("letters") >= LEAST_LETTERS).join(
        common.filter(~is_of_few_issues), "phrase", "anti"
    )
    candidates = cut_issues.filter("is_cut").join(phrases.join(common, "phrase", "semi"), "issue", "semi")
    own = phrases.join(candidates, "issue", "semi").with_columns(size=pl.col("letters").sum().over("issue"))
    pairs = own.filter(pl.col("size") >= LEAST_REPEATED_LETTERS).join(phrases.select("phrase", other="issue"), "phrase")
    pairs = pairs.group_by("issue", "other", "size").agg(pl.col("letters").sum())
    pairs = pairs.filter(pl.col("letters") >= CONTAINED_SHARE * pl.col("size"), pl.col("issue") != pl.col("other"))
    return pl.concat([pairs.select("issue", "other"), pairs.select(issue="other", other="issue")])


def _uses(rows: pl.DataFrame, of_row: pl.DataFrame) -> pl.DataFrame:
    """For each issue: the first task that has it (`owner`), and how many tasks and repositories do."""
    uses = rows.select("digest", "task", "repo").join(of_row, "digest")
    uses = uses.group_by("issue").agg(
        owner=pl.col("task").min(),
        repo=pl.col("repo").max(),
        first_row=pl.col("digest").min(),
        tasks=pl.col("task").n_unique(),
        repos=pl.col("repo").filter(pl.col("repo") != "").n_unique(),
    )
    # One sentence for every task, such as "Solve the issue in ISSUE.md", is no issue.
    is_everywhere = (pl.col("repos") >= 3) & (2 * pl.col("tasks") > rows["task"].n_unique())
    return uses.filter((pl.col("repos") <= MOST_SHARERS) & ~is_everywhere)


def _common_phrases(phrases: pl.DataFrame, uses: pl.DataFrame, cut_issues: pl.DataFrame) -> pl.DataFrame:
    """The phrases that so many tasks share that they look like a template's."""
    owners = uses.select("issue", pl.col("owner", "repo").rank("dense")).join(cut_issues, "issue")
    shared = phrases.filter(pl.col("phrase").is_duplicated()).join(owners, "issue")
    counts = shared.group_by("phrase").agg(
        owners=pl.col("owner").n_unique(),
        cut_owners=pl.col("owner").filter("is_cut").n_unique(),
        repos=pl.col("repo").n_unique(),
    )
    return counts.filter(pl.col("owners") > MOST_SHARERS)


def find_issues(rows: pl.DataFrame, batches: Iterable[pl.DataFrame]) -> Issues:
    """`rows` have `digest`, `repo` and the id as `task`. Batches, at least one, have `digest` and the `task` text.

    A batch of tasks' own statements, which have no scaffold's template, says so in the column `is_statement`.
    """
    of_row, cut_issues, phrases = _read(batches)
    uses = _uses(rows, of_row)
    phrases = phrases.group_by("issue", "phrase").agg(pl.col("letters").first(), pl.col("is_end").any())
    common = _common_phrases(phrases, uses, cut_issues)
    repeated = _repeated(phrases.join(uses, "issue", "semi"), common, cut_issues)

    # A text that is all template holds no issue.
    own_phrases = phrases.join(common, "phrase", "anti")
    uses = uses.join(pl.concat([own_phrases.select("issue"), repeated.select("issue")]), "issue", "semi")
    compared = uses.sort("first_row").group_by("owner").head(MOST_WORDINGS).select("issue")
    same = _contained(own_phrases.join(compared, "issue", "semi"), cut_issues)
    return Issues(of_row.join(uses, "issue", "semi"), pl.concat([same, repeated]))
