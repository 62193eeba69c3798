"""Each bundled study's report answers that study's question, whatever the study is called.

A seed's steps are a round number times `spread`, whose mean is 10, so each mean is known.
"""

import re

from grokops.reports import layout, report
from grokops.reports.figures.style import Plot
from grokops.reports.findings import findings, joint_findings
from grokops.reports.question import Question
from grokops.reports.tables.table import Table
from tests.reports.made_up import NEVER, spread, study


def fiftyfold(spec):
    return spread(spec) * (700 if spec.regularizer else 35_000)


def blocks(study_state):
    found = list(layout.study_blocks(study_state, rescored=False))
    assert all(len(block.columns) <= 6 for block in found if isinstance(block, Table))
    return found, {block.name: block.figure for block in found if isinstance(block, Plot)}


def test_collapse_gives_the_lag_beside_the_papers():
    def collapse(spec):
        if spec.regularizer and spec.regularizer.d_star == 64:
            return NEVER
        return 4000 if spec.regularizer else 20_000

    study_state = study("collapse", fiftyfold, collapse)
    lag = findings(study_state)[0]
    assert "is 330,000 for the baseline, 3,000 for geomdr d*=8, " in lag
    assert "no collapse have no lag: 5 for geomdr d*=64" in lag
    assert "The paper has 264,300 for the baseline, 2,900 for geomdr d*=8" in lag
    (figure, table, *_), figures = blocks(study_state)
    assert (figure.name, table.cells[0][-2:]) == (
        "collapse",
        ["19,100 ± 2,000", "264,300 ± 33,800"],
    )
    for name in ("collapse", "dynamics", "fraction-grokked"):
        assert figures[name].axes[0].get_xscale() == "log", name
    assert figures["stage-1"].axes[0].get_yscale() == "log"
    assert "ood" in [text.get_text() for text in figures["dynamics"].legends[0].texts]


def test_a_width_study_gives_each_width_on_a_numeric_axis():
    def grok(spec):
        plain = {32: NEVER, 64: 700, 128: 35_000, 256: 100}[spec.model.width]
        return spread(spec) * (700 if spec.regularizer else plain)

    study_state = study("width-mlp", grok)
    claims = [text.partition(": it takes")[0] for text in findings(study_state)]
    assert claims == [
        "At width=32, geomdr groks at least 71 times sooner than its baseline",  # 500,000 / 7,000
        "At width=64, geomdr is not told apart from its baseline "
        "(speed-up 1.0; 95% interval: 1.0 to 1.0)",
        "At width=128, geomdr groks 50 times sooner than its baseline (95% interval: 50 to 50)",
        "At width=256, geomdr takes 7.0 times as long as its baseline (95% interval: 7.0 to 7.0)",
    ]
    (figure, table, *_), figures = blocks(study_state)
    assert figure.figure.axes[0].get_xticks().tolist() == [32, 64, 128, 256]
    assert table.cells[5][::5] == ["geomdr width=128", "6,800 ± 800 (5/5)"]
    # Each row of curves names its configuration, and has that arm's colour.
    for result, axes in zip(
        Question(study_state).shown, figures["dynamics"].axes[::2], strict=True
    ):
        assert axes.get_title("left") == study_state.arm(result.trial).name
        assert axes.lines[0].get_color() == study_state.arm(result.trial).colour


def test_sampling_gives_each_share_and_compares_it_with_the_first():
    def grok(spec):
        return fiftyfold(spec) * (5 if spec.regularizer and spec.regularizer.sample == 0.01 else 1)

    sweep = findings(study("sampling", grok))[0]
    assert "7,000 at sample=0.05 and 35,000 at sample=0.01. The baseline takes 350,000" in sweep
    assert "Compared with sample=1: sample=0.01 is slower; sample=0.5, " in sweep


def test_tuning_gives_the_winner_the_papers_setting_and_the_control():
    def grok(spec):
        own = spec.regularizer
        if own is None or own.d_star == 0:
            return 8000 * spread(spec)
        return spread(spec) * (2000 if own.d_star == 2 else 4000)

    study_state = study("transformer-div", grok, stages=["control", "paper"], confirm=True)
    winner, paper, control = findings(study_state)
    assert re.match(
        r"On 5 fresh seeds, the winner, geomdr d\*=2 .*, groks 4.0 times sooner", winner
    )
    assert "the paper's setting, geomdr d*=4 λ=33.3 t_s=8000, groks 2.0 times sooner" in paper
    assert "The paper has 48,700 ± 8,800 (5/5) steps for it, against 89,400 ± 27,300" in paper
    assert control.startswith("The control (d*=0) is not told apart from the baseline")
    assert "It takes 4.0 times as long as geomdr d*=2" in control
    # The paper tuned λ at another d* than we did, and its figures are shown all the same.
    cells = {
        cell
        for b in blocks(study_state)[0]
        if isinstance(b, Table)
        for row in b.cells
        for cell in row
    }
    for figure in study_state.record.study.paper.figures:
        assert f"{figure.mean:,.0f} ± {figure.sd:,.0f} ({figure.grokked})" in cells


def test_methods_are_ranked_and_those_that_never_grok_are_named():
    def grok(spec):
        if spec.methods or not spec.optimizer.weight_decay:
            return NEVER
        if spec.regularizer:
            return spread(spec) * (700 if spec.regularizer.is_geomdr else 40_000)
        return spread(spec) * (2800 if spec.optimizer.weight_decay == 1 else 35_000)

    ranking, verdicts, _ = findings(study("methods", grok))
    assert ranking.endswith(
        "is geomdr (7,000), decay (28,000), the baseline (350,000) and grokfast (400,000). No run "
        "of weight_decay=0 or geomdr+grokfast grokked within its budget."
    )
    assert "It groks 4.0 times sooner than decay" in verdicts


def test_phases_counts_the_endings_and_opens_with_the_diagram():
    def grok(spec):
        late = spec.task.train_fraction >= 0.6 and 0.3 <= spec.optimizer.weight_decay <= 1
        return 3000 if late else NEVER

    study_state = study("phases", grok)
    (finding,) = findings(study_state)
    assert finding.endswith(
        "“memorised” in 24 and “grokked late” in 6. Those that grok late lie within "
        "train_fraction 0.6 to 0.9 and weight_decay 0.3 to 1."
    )
    assert next(layout.study_blocks(study_state, rescored=False)).name == "phases-1"


def test_a_league_is_ranked_in_six_columns_and_has_one_glossary(monkeypatch):
    def grok(spec):
        if spec.optimizer.schedule != "linear":
            return NEVER
        return 100 * (1 if spec.optimizer.kind == "muon" and not spec.regularizer else spread(spec))

    def shorter(document):
        document["stages"] = [stage | {"trials": 1} for stage in document["stages"]]
        document["confirm"]["seeds"] = [3, 4, 5, 6, 7]

    joint = study("league", grok, edit=shorter, confirm=True)
    ranking, verdicts = joint_findings(joint)
    assert "on fresh seeds, the ranking from fewest steps to most is Muon; " in ranking
    assert verdicts.startswith("The first, Muon, groks 10 times sooner than AdamW (95% interval: ")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    files = report.joint_report_files(joint, {})
    text = files["report.md"].decode()
    assert "| Method | mlp-add | mlp-div | transformer-div | nanda | Speed-up |\n" in text
    assert "muon,Muon,,10.0" in re.sub(r"9\.9{8}\d*", "10.0", files["ranking.csv"].decode())
    body, glossary = text.split("## Glossary")
    assert not re.search(r"grok\.\w|regularizer|^##", glossary, re.MULTILINE)
    for term in ("GeomDR", r"d\*", "λ", "t_s", "Speed-up"):
        assert glossary.count(f"**{term}**") == 1
    assert "test accuracy 0.99 " in glossary
    assert "standard deviation" not in body
    assert files["tables.tex"].isascii()


def test_sweeps_of_one_method_have_a_winner_and_are_not_ranked_as_rivals():
    def grok(spec):
        return fiftyfold(spec) // (7 if spec.regularizer and spec.regularizer.d_star == 4 else 1)

    winner, paper = findings(study("mlp-add", grok))
    assert winner.startswith("On 10 seeds, the winner, geomdr ")
    assert "d*=4" in winner
    assert paper.startswith("On 5 seeds, the paper's setting, geomdr ")
