import pytest

from grokops import InputError, RunSpec
from grokops.specs.files import bundled, resolve_run, study_label
from grokops.specs.overrides import parse_overrides
from grokops.study.planner import Planner
from grokops.study.request import StudyRequest


def spec(*words):
    return resolve_run({}, parse_overrides(words))


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("regularizer.dstar=4", ["regularizer.dstar = 4", "did you mean regularizer.d_star"]),
        ("lr=0.1", ["lr = 0.1", "did you mean optimizer.lr"]),
        ("task.modulus=91", ["task.modulus = 91", "prime", "7 divides"]),
        ("model.heads=5", ["model.heads = 5", "1, 2, 4, 8, 16, 32"]),
        ("regularizer.d_star=32", ["regularizer.d_star = 32", "below model.width = 32"]),
        ("task.modulus=3 task.train_fraction=0.1", ["task.train_fraction = 0.1", "empty"]),
        ("task.train_fraction=1", ["task.train_fraction = 1", "less than 1"]),
        ("task.modulus=5 task.validation_fraction=0.01", ["validation set empty"]),
        ("optimizer.lr=nan", ["optimizer.lr = nan", "finite"]),
        ("steps=true", ["steps = True", "number"]),
        ("steps=1.5", ["steps = 1.5", "integer"]),
        ("task.name=times", ["task.name = 'times'", "add, sub, mul"]),
        ("task=add", ["task = 'add'", "table of keys, such as task.name"]),
        ("regularizer.layers=1", ["regularizer.layers = 1", "a list"]),
        ("regularizer.kind=grokfast regularizer.alpha=0.9", ["regularizer.params.alpha"]),
        ("regularizer.kind=__main__:Mine", ["give the class itself"]),
        ("task.name=perm task.modulus=5", ["task.modulus = 5", "only to arithmetic"]),
        ("task.name=perm task.degree=7", ["task.degree = 7", "6"]),
        ("task.modulus=1000003", ["task.modulus = 1000003", "1024"]),
        ("model.width=99999", ["model.width = 99999", "2048"]),
        ("task.modulus=1021 model.width=2048", ["model.width = 2048", "limit is 8 GB"]),
        ("regularizer.layers=[2]", ["regularizer.layers = [2]", "0 to 1"]),
        ("regularizer.kind=grokfats", ["regularizer.kind = 'grokfats'", "grokfast"]),
        ("regularizer.kind=grokfast regularizer.params.alfa=1", ["regularizer.params.alpha"]),
        ("regularizer.kind=missing.py:Thing", ["regularizer.kind", "missing.py"]),
        ("seed", ["key=value"]),
        ("epochs=5", ["did you mean steps?"]),
        ("model.num_layers=2", ["did you mean model.depth?"]),
        ("model.d_model=64", ["did you mean model.width?"]),
        ("banana=1", ["unknown key; (allowed here"]),
        (
            "task.name=add task.modulus=1024 task.train_fraction=0.9 model.kind=mlp model.width=8 "
            "model.depth=1",
            ["task.train_fraction = 0.9", "GB of logits"],
        ),
        (
            "task.modulus=5 model.width=2048 model.feedforward=8192 model.depth=24",
            ["model.width = 2048", "GB of weights"],
        ),
    ],
)
def test_a_bad_run_is_refused_with_key_value_and_reason(words, parts):
    with pytest.raises(InputError) as refusal:
        spec(*words.split())
    assert all(part in str(refusal.value) for part in parts), refusal.value


@pytest.mark.parametrize(
    ("word", "part"),
    [
        ("seeds=[0,1,0]", "seeds = [0, 1, 0]: a seed is repeated"),
        ("seeds=[]", "seeds = []"),
        ("steps=100", "did you mean run.steps"),
        ("run.stepz=100", "did you mean run.steps"),
        ("run.model.width=16", "stage 'dimension': regularizer.d_star = 16"),
        ("stages.start.grid.regularizer.start=[500,-1]", "stage 'start': regularizer.start = -1"),
        ("stages.start.grid.regularizer.start=[5,5]", "repeated"),
        ("stages.start.grid.regularizer.start=5", "should be a list"),
        ("stages.strength.after=start", "must name an earlier stage"),
        ("stages.end.after=start", "no stage 'end'"),
        ("stages.start.trials=3", "go together"),
        ("stages.start.grid.grok.threshold=[0.5,0.9]", "one criterion"),
        ("stages.start.set.steps=35", "for a smaller one, set stages.start.steps"),
        ("stages.start.set.grok.threshold=0.5", "set run.grok.test_threshold for all"),
        ("stages.start.grid.eval_every=[10,100]", "eval_every = 10"),
        ("stages.dimension.survey=true", "a survey has no winner"),
        ("run.seeds=[0]", "stand above [run]"),
        ("run.regularizer.ramp=1", "[run] is the baseline"),
        ("confirm.seeds=[0,9]", "must be fresh"),
        (f"stages.start.grid.regularizer.ramp={list(range(400))}", "limit is 2,000"),
    ],
)
def test_a_bad_study_is_refused(word, part):
    with pytest.raises(InputError) as refusal:
        StudyRequest.of("transformer-div", parse_overrides([word]), confirm=True)
    assert part in str(refusal.value)


def test_settings_as_people_type_them():
    for words in ("regularizer.kind=none", "regularizer.d_star=2 regularizer.kind=None"):
        assert spec(*words.split()) == RunSpec(regularizer={"kind": "none"}) == RunSpec()
    assert spec("optimizer.betas=[.9,.98]").optimizer.betas == (0.9, 0.98)
    for name in ("1_1_1", "2024-05-01", "1e3", "true", "007"):
        assert spec(f"name={name}").name == name


def test_a_bad_stage_is_one_error():
    with pytest.raises(InputError) as refusal:
        StudyRequest.of("collapse", {"stages.dimension.grid.regularizer.d_star": 2})
    assert len(str(refusal.value).splitlines()) == 1


def test_a_point_that_only_a_later_winner_would_reach_is_refused():
    words = ["stages.start.grid.model.width=[16,32]"]  # too narrow if d* = 16 wins
    with pytest.raises(InputError, match=r"stage 'start': regularizer\.d_star = 16"):
        StudyRequest.of("transformer-div", parse_overrides(words))


def test_defaults_follow_task_and_model():
    perm, mlp = spec("task.name=perm"), spec("model.kind=mlp", "model.width=32", "task.name=perm")
    assert (perm.model.width, perm.optimizer.lr, perm.optimizer.weight_decay) == (64, 3e-4, 1.0)
    assert (mlp.steps, mlp.model.embedding, mlp.optimizer.lr) == (500_000, 16, 1e-3)


@pytest.mark.parametrize(
    "word",
    ["steps=2e3", "grok.threshold=0.5", "name=x", "optimizer.lr=0.001", "regularizer.layers=[1,0]"],
)
def test_what_does_not_change_the_curve_stays_out_of_the_hash(word):
    assert (
        spec("regularizer.lambda_max=1", word).spec_hash
        == spec("regularizer.lambda_max=1.0").spec_hash
    )


def test_what_changes_the_curve_changes_the_hash():
    words = ["seed=0", "seed=1", "replica=1", "eval_every=50", "task.split_seed=1", "model.depth=1"]
    words += ["loss.dtype=float64", "optimizer.clip_norm=1", "regularizer.ramp=5"]
    assert len({spec(word).spec_hash for word in words}) == len(words)


def test_a_spec_survives_its_own_dump_and_a_windows_editor(tmp_path):
    made = spec("model.kind=mlp", "regularizer.kind=grokfast")
    assert RunSpec.model_validate(made.model_dump()) == made
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbfseed = 3\r\n[task]\r\nname = 'add'\r\n")
    assert resolve_run(tmp_path / "a.toml", {}) == spec("seed=3", "task.name=add")


def test_only_overrides_that_change_something_rename_a_study():
    document = {"name": "a", "seeds": [0]}
    assert study_label(document, {"seeds": [0]}) == "a"
    assert study_label(document, {"run.steps": 5e3}) == study_label(
        document, {"run": {"steps": 5000}}
    )
    assert study_label(document, {"run.steps": 5000}).startswith("a-")


def runs_of(name, **options):
    planners = map(Planner, StudyRequest.each(name, **options))
    return {run for p in planners for run in p.study_state(lambda _: None, guess=True).runs}


@pytest.mark.parametrize("name", bundled("studies"))
def test_every_bundled_study_can_be_planned_and_confirmed(name):
    assert runs_of(name)
    if name != "phases":  # a survey, with no winner
        assert runs_of(name) < runs_of(name, confirm=True)


def test_the_papers_studies_share_their_runs():
    assert len(runs_of("transformer-div")) == 70
    assert len(runs_of("transformer-div", paper=True)) == 10
    assert runs_of("collapse", paper=True) < runs_of("width-mlp")
    assert runs_of("collapse", paper=True) == runs_of("mlp-add", paper=True) < runs_of("mlp-add")
    assert runs_of("transformer-add", paper=True) < runs_of("width-transformer")


@pytest.mark.parametrize(
    ("name", "overrides", "stored"),
    [
        ("collapse", {"run.model.input": "linear", "run.model.block": "pre"}, "758584ac85b07bdf"),
        ("transformer-perm", {"run.model.depth": 2}, "801241c99b543c8a"),
    ],
)
def test_the_changelogs_overrides_find_the_baselines_that_stores_have(name, overrides, stored):
    assert stored not in runs_of(name, paper=True)
    assert stored in runs_of(name, overrides=overrides, paper=True)
