import csv
import io
import re
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.axes import Axes
from matplotlib.image import imread
from scipy import stats

import grokops
from grokops.api.reporting import write_report
from grokops.api.status import list_models
from grokops.reports import escaping, statistics
from grokops.reports.statistics import Sample
from grokops.reports.tables import stage_tables
from grokops.storage.location import Location
from grokops.study.state import StudyState
from tests import lab

NASTY = "=1+1 <script>alert('x')</script> & 50% $a_b$ | \\input{x} \""


def report(store, folder, study="tiny", **overrides):
    document, _ = write_report(Location.of(store), str(study), overrides, folder)
    return document, (folder / "report.md").read_text()


def test_kaplan_meier_agrees_with_scipy():
    sample = Sample.of([3, 5, 5, 6, 8, 9, 9, 12], [1, 1, 0, 1, 0, 1, 1, 0])
    times, fraction = statistics.fraction_grokked(sample)
    censored = stats.CensoredData.right_censored(sample.values, ~sample.grokked)
    assert fraction == pytest.approx(stats.ecdf(censored).cdf.evaluate(times))
    assert statistics.median(sample) == 9
    assert statistics.median(Sample.of([1, 9, 9], [1, 0, 0])) is None


def test_a_report_has_every_format_and_the_stores_numbers(reference, tmp_path):
    store, result = reference
    _, text = report(store, tmp_path)
    baseline = result.runs.query("arm == 'baseline'")["grok_step"]
    assert baseline.std() < 100  # so that the table does not round to tens
    assert f"| baseline | {baseline.mean():,.0f} ± {baseline.std():,.0f} | 2/2 |" in text
    assert "12,345 ± 678" in text
    assert (tmp_path / "tables.tex").read_text().isascii()
    assert "lies on the grid's edge" in text
    assert pd.read_csv(tmp_path / "runs.csv")["run_id"].tolist() == result.runs["run_id"].tolist()
    names = {
        "grok-steps",
        "dynamics",
        "stage-1",
        "stage-2",
        "fraction-grokked",
        "spectrum",
    }
    for kind, magic in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        assert {
            p.stem for p in tmp_path.glob(f"figures/*.{kind}") if p.read_bytes().startswith(magic)
        } == names
    page = (tmp_path / "report.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == len(names)
    # What the tables have no room for is in the CSV files.
    trials = pd.read_csv(tmp_path / "trials.csv").set_index("label")
    crashes = result.runs.groupby("label")["crashes"].mean()
    assert trials["mean_crashes"].to_dict() == pytest.approx(crashes.to_dict())
    ratios = baseline.mean() / trials["mean_steps"].drop("baseline")
    assert trials["speed_up"].drop("baseline").tolist() == pytest.approx(ratios.tolist())
    assert trials.loc["baseline", "paper_mean"] == 12345


def test_long_labels_are_not_cut_off_at_a_figures_edge(reference, tmp_path, monkeypatch):
    label = "geomdr d*=16 λ=0.333 t_s=16000 ramp=10000 wd=0.3 lr=0.0003"
    arm = StudyState.arm
    monkeypatch.setattr(StudyState, "arm", lambda *a: replace(arm(*a), name=label))
    report(reference[0], tmp_path)
    for name in ("grok-steps", "fraction-grokked", "dynamics", "spectrum"):
        pixels = imread(tmp_path / "figures" / f"{name}.png")
        assert (pixels[:, [0, 1, -2, -1]] == 1).all(), name


def test_rescoring_trains_nothing_and_names_the_runs_that_need_more(reference, tmp_path):
    store, result = reference
    lower = grokops.load_study("tiny", store, overrides={"run.grok.threshold": 0.3})
    for run_id, curve in result.curves.groupby("run_id"):
        crossed = curve[(curve["train/acc"] >= 0.3) & (curve["test/acc"] >= 0.3)]
        assert lower.runs.set_index("run_id").loc[run_id, "grok_step"] == crossed["step"].iloc[0]
    document, text = report(store, tmp_path, **{"run.grok.tail": 200})
    assert set(document["need_more_steps"]) == set(result.runs.query("steps < 300")["run_id"])
    assert "Runs that would need more steps" in text
    with pytest.raises(grokops.InputError, match=r"has no study `tiny run\.steps=9`"):
        grokops.load_study("tiny", store, overrides={"run.steps": 9})


def test_runs_that_grok_before_their_method_starts_are_pointed_out(reference):
    for threshold, is_early in ((0.9, False), (0.01, True)):
        study = grokops.load_study(
            "tiny", reference[0], overrides={"run.grok.threshold": threshold}
        )
        notes = str([table.notes for table in stage_tables(study._study_state)])
        assert ("grokked before their method started" in notes) == is_early


def test_unfinished_and_winnerless_studies_say_so(store, study_file, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        lab.study(study_file, store, lab.Inline(interrupt_after=0))
    assert "Waits for the winner of dimension" in report(store, tmp_path)[1]
    lab.study(study_file, store, overrides={"run.steps": 8})
    text = report(store, tmp_path, **{"run.steps": 8})[1]
    assert "No winner: nothing grokked" in text
    assert "| ≥ 8 | 0/2 |" in text
    assert "(winner)" not in text


def test_a_seed_that_has_not_run_bounds_the_mean_but_gives_no_spread(store, study_file, tmp_path):
    lab.study(study_file, store, overrides={"run.steps": 8, "seeds": [1]})
    with pytest.raises(KeyboardInterrupt):
        lab.study(study_file, store, lab.Inline(interrupt_after=0), overrides={"run.steps": 8})
    assert "| ≥ 4 | 0/2 (1 unfinished) |" in report(store, tmp_path, **{"run.steps": 8})[1]


def test_a_pair_on_the_studys_own_baseline_lists_it_once(store, study_file, tmp_path):
    stage = """
        [[stages]]
        name = "pair"
        paired = true
        set.regularizer = { start = 15, lambda_max = 0.1 }
        grid.regularizer.ramp = [10]
        """
    study_file.write_text(lab.BASE + stage)
    lab.study(study_file, store)
    table = report(store, tmp_path, study_file)[1].split("## Collapse and lag")[1].split("##")[0]
    assert (table.count("| baseline |"), table.count("| geomdr ")) == (1, 1)


def test_a_title_holds_only_what_all_trials_share(store, study_file, tmp_path, monkeypatch):
    study_file.write_text("""
        name = "sizes"
        seeds = [0]
        [run]
        steps = 2
        task = { name = "add", modulus = 7 }
        model = { kind = "mlp", width = 16 }
        [[stages]]
        name = "width"
        set.optimizer.lr = 0.5
        grid.model.width = [8, 16]
        """)
    lab.study(study_file, store)
    titles = []
    monkeypatch.setattr(Axes, "set_title", lambda _, title, **__: titles.append(title))
    report(store, tmp_path, study_file)
    assert "By width, at lr=0.5" in titles  # an MLP's feedforward follows its width


def test_grids_pairs_and_rankings_with_names_that_stay_text(store, study_file, tmp_path):
    stages = f"""
        [[stages]]
        name = '''{NASTY} '''
        set.regularizer.start = 15
        grid.regularizer = {{ lambda_max = [0.01, 0.1], ramp = [5, 10] }}
        [[stages]]
        name = "width"
        paired = true
        set.regularizer = {{ start = 15, lambda_max = 0.1, ramp = 10 }}
        grid.model.feedforward = [32]
        [confirm]
        stages = ['''{NASTY} ''', "width"]
        seeds = [4]
        """
    study_file.write_text(lab.BASE.replace('"tiny"', f"'''{NASTY} '''") + stages)
    result = lab.study(study_file, store, confirm=True)
    assert result.model_name in {
        entry["name"] for entry in list_models(Location.of(store))["models"]
    }
    _, text = report(store, tmp_path, study_file)
    assert "| Configuration | Rank | Grok step |" in text
    assert re.search(r"\| [123] of 3 \|.* native \|", text)
    assert "<script" not in text + (tmp_path / "report.html").read_text()
    assert (
        r"\& 50\% \$a\_b\$ \textbar{} \textbackslash{}input\{x\}"
        in (tmp_path / "tables.tex").read_text()
    )
    for name in ("runs.csv", "trials.csv"):
        cells = [
            cell for row in csv.reader(io.StringIO((tmp_path / name).read_text())) for cell in row
        ]
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


def test_negative_numbers_stay_numbers_in_csv():
    frame = pd.DataFrame({"lag": [-100], "name": ["-x"]})
    assert escaping.spreadsheet_csv(frame) == b"lag,name\n-100,'-x\n"


def test_fresh_seeds_are_in_the_findings_even_without_a_speed_up(store, study_file, tmp_path):
    study_file.write_text((lab.BASE + lab.STAGES).replace("[4, 5]", "[4, 5, 6, 7, 8]"))
    # A budget that the slowest fresh seed outlasts in both arms.
    runs = lab.study(study_file, store, paper=True, confirm=True).runs
    budget = int(runs.query("seed > 3").groupby("arm")["grok_step"].max().min()) - 1
    result = lab.study(study_file, store, paper=True, confirm=True, overrides={"run.steps": budget})
    (fresh,) = result.to_dict()["confirm"]["stages"]
    assert fresh["speed_up"] is None
    _, text = report(store, tmp_path, result.model_name)
    steps = f"takes at least {int(fresh['mean_steps'])} steps ({fresh['grokked']} of 5 grokked)"
    assert f"On 5 fresh seeds, it {steps}" in text
