"""The commands. Their imports are lazy, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated
lazy import webbrowser

from typer import Argument, Exit, Option, Typer

from grokops.cli import options as o
from grokops.cli.options import SettingsCommand
from grokops.cli.terminal import command
from grokops.version import VERSION
lazy from grokops.api import analysis, removing
lazy from grokops.api.archives import export_study, import_studies
lazy from grokops.api.mlflow_ui import arrival
lazy from grokops.api.repeating import spec_to_train
lazy from grokops.api.reporting import write_report
lazy from grokops.api.status import list_models, plan_settings, store_status, study_status
lazy from grokops.api.training import watched_run, watched_study
lazy from grokops.cli import printing, progress
lazy from grokops.engines.choice import Compute
lazy from grokops.errors import InputError
lazy from grokops.reports.joint import JointStudy
lazy from grokops.specs.overrides import parse_overrides
lazy from grokops.storage.location import Location
lazy from grokops.study.request import StudyRequest
lazy from grokops.tracking.opening import readable
lazy from grokops.tracking.ui import free_port, has_display, port_in_use, serve
lazy from grokops.tracking.ui_token import ensure_token, forwarding_page

app = Typer(
    help="A lab for grokking experiments. Start with: grokops study demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"grokops {VERSION}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(cls=SettingsCommand)
def run(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[SPEC.toml | PRESET | RUN_ID | spec.json] [KEY=VALUE]...",
            help="A spec file, a preset, or a stored run's id or spec.json. Then settings, as in: "
            "nanda seed=1 regularizer.d_star=4",
        ),
    ] = None,
    engine: o.Engine = "auto",
    device: o.Device = "cpu",
    threads: Annotated[
        int | None,
        Option(min=1, help="CPU threads. By default every core, or one on the torch engine."),
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Allow the plug-ins in a stored spec to run.")
    ] = False,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Train one run. Repeat the command to resume it."""
    with command(json, resumable=True) as out:
        words = list(words or ())
        is_source = words and ("=" not in words[0] or words[0].endswith((".toml", "spec.json")))
        source = words.pop(0) if is_source else None
        location, compute = Location.of(store, tracking_uri), Compute(engine, device, threads)
        spec = spec_to_train(source or {}, parse_overrides(words), location, trust)

        with progress.display() as watch:
            document = watched_run(spec, location, compute, None, watch).to_dict()
        out.finish(document, printing.run(document), failed=document["status"] == "failed")


@app.command(cls=SettingsCommand)
def study(
    study: o.Study,
    overrides: o.Overrides = None,
    workers: o.Workers = None,
    stages: o.Stages = None,
    paper: o.Paper = False,
    confirm: o.Confirm = False,
    race: Annotated[
        bool, Option("--race", help="Drop configurations that can no longer win.")
    ] = False,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Dask scheduler's cluster.")
    ] = None,
    engine: o.Engine = "auto",
    device: o.Device = "cpu",
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Train a study. Repeat the command to resume it."""
    with command(json, resumable=True) as out:
        changes = parse_overrides(overrides or ())
        requests = StudyRequest.each(study, changes, stages or (), paper, confirm, race)

        location = Location.of(store, tracking_uri)
        with progress.display() as watch:
            result, trained, links = watched_study(
                requests, location, Compute(engine, device), workers, scheduler, watch
            )
        states = trained.started.values() if isinstance(trained, JointStudy) else [trained]
        failed = any(run.outcome.status == "failed" for s in states for run in s.runs.values())
        out.finish(result.to_dict(), printing.study(trained, links, location), failed)


@app.command(cls=SettingsCommand)
def plan(
    study: o.Study,
    overrides: o.Overrides = None,
    workers: o.Workers = None,
    stages: o.Stages = None,
    paper: o.Paper = False,
    confirm: o.Confirm = False,
    engine: o.Engine = "auto",
    device: o.Device = "cpu",
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Estimate a study's runs, hours and disk space, without training it."""
    with command(json) as out:
        requests = StudyRequest.each(
            study, parse_overrides(overrides or ()), stages or (), paper, confirm
        )

        document = plan_settings(
            requests, Location.of(store, tracking_uri), Compute(engine, device), workers
        )
        out.finish(document, printing.plan(document))


@app.command(cls=SettingsCommand)
def status(
    study: Annotated[
        str | None, Argument(help="The study to show. Default: list all studies.")
    ] = None,
    overrides: o.Overrides = None,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Show the progress of studies, even while one is running."""
    with command(json) as out:
        location = Location.of(store, tracking_uri)
        if study is None:
            document = store_status(location)
            out.finish(document, printing.store_status(document))
        else:
            document, study_state, links = study_status(
                location, study, parse_overrides(overrides or ())
            )
            out.finish(document, printing.study_status(document, study_state, links, location))


@app.command(cls=SettingsCommand)
def report(
    study: o.Study,
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[STUDY]... [KEY=VALUE]...",
            help="More studies to compare in one table, and the overrides that all were run with.",
            show_default=False,
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="The folder to write to. Default: reports/STUDY.",
            show_default=False,
        ),
    ] = None,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Write a study's tables and figures.

    A new run.grok.* setting rescores the study under that grok criterion, and
    reference=STAGE gives the speed-ups against that stage's winner.
    """
    with command(json) as out:
        others = [word for word in words or () if "=" not in word]
        changes = parse_overrides(word for word in words or () if "=" in word)
        location = Location.of(store, tracking_uri)
        document, tables = write_report(location, study, changes, folder, others)
        out.finish(document, printing.report(document, tables))


@app.command(cls=SettingsCommand)
def analyze(
    subject: Annotated[
        str, Argument(metavar="RUN_ID | STUDY", help="A run's id or hash, or a study.")
    ],
    overrides: o.Overrides = None,
    probes: Annotated[
        list[str] | None,
        Option(
            "--probe",
            metavar="NAME",
            help="A built-in probe, such as fourier or pca, or file.py:Class. Repeatable. "
            "Default: the run's own probes, or else fourier, or pca and sharpness if the task has "
            "no Fourier basis.",
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="The folder to write to. Default: reports/NAME/analysis.",
            show_default=False,
        ),
    ] = None,
    workers: o.Workers = None,
    trust: Annotated[
        bool, Option("--trust", help="Allow imported or since-edited plug-ins to run.")
    ] = False,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Measure probes at past steps of a run or a study.

    For a study, this covers the baseline, the winner and every run that has a trace.
    """
    with command(json, resumable=True) as out:
        location, changes = Location.of(store, tracking_uri), parse_overrides(overrides or ())
        document = analysis.analyze(
            location, subject, changes, probes or (), folder, workers, trust
        )
        out.finish(document, printing.analysis(document))


@app.command(cls=SettingsCommand)
def export(
    study: o.Study,
    words: Annotated[
        list[str],
        Argument(metavar="FILE [KEY=VALUE]...", help="A zip file to write, or a FOLDER/."),
    ],
    slim: Annotated[
        bool, Option("--slim", help="Keep only winners' and baselines' weights, and fewer spectra.")
    ] = False,
    minimal: Annotated[
        bool,
        Option("--minimal", help="Keep only the champion's and the fastest baseline's weights."),
    ] = False,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Write a study, finished or not, to an archive."""
    with command(json) as out:
        files = [word for word in words if "=" not in word or word.endswith((".zip", "/"))]
        if len(files) != 1:
            raise InputError(f"export takes one FILE to write, not {files}")
        changes = parse_overrides(word for word in words if word != files[0])
        location = Location.of(store, tracking_uri)
        document = export_study(location, study, changes, files[0], slim, minimal)
        out.finish(document, printing.exported(document))


@app.command("import")
def import_(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Zip files or folders from `grokops export`.")
    ],
    adopt: Annotated[
        bool, Option("--adopt", help="Let your studies reuse and continue the imported runs.")
    ] = False,
    trust: Annotated[
        bool,
        Option("--trust", help="Run the archives' model and task code, to register the models."),
    ] = False,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Import archives into the store.

    The imported studies get names that begin with `imported-`.
    """
    with command(json, resumable=True) as out:
        location = Location.of(store, tracking_uri)
        document = import_studies(location, files, adopt, trust)
        out.finish(document, printing.imported(document, location, adopt))


@app.command(cls=SettingsCommand)
def remove(
    subject: Annotated[
        str, Argument(metavar="STUDY | RUN_ID", help="A study, or a run's id or hash.")
    ],
    overrides: o.Overrides = None,
    yes: Annotated[bool, Option("--yes", help="Delete it. This cannot be undone.")] = False,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Show what would go with a study or a run, and with --yes delete it.

    Runs that another study uses stay. If the command is stopped, repeat it to finish.
    """
    with command(json) as out:
        location, changes = Location.of(store, tracking_uri), parse_overrides(overrides or ())
        document = removing.remove(location, subject, changes, yes)
        out.finish(document, printing.removal(document))


@app.command()
def models(
    store: o.StoreFolder = o.DEFAULT_STORE, tracking_uri: o.TrackingUri = None, json: o.Json = False
) -> None:
    """List the registered models and their aliases.

    The registry holds the weights of each run that grokked.
    """
    with command(json) as out:
        document = list_models(Location.of(store, tracking_uri))
        out.finish(document, printing.models(document))


@app.command(cls=SettingsCommand)
def ui(
    study: Annotated[
        str | None, Argument(help="The study to open. Default: the latest.", show_default=False)
    ] = None,
    overrides: o.Overrides = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: the first free port from 5000.")
    ] = None,
    open_browser: Annotated[
        bool,
        Option("--open/--no-open", help="Open the comparison in a browser, if there is a display."),
    ] = True,
    store: o.StoreFolder = o.DEFAULT_STORE,
    tracking_uri: o.TrackingUri = None,
    json: o.Json = False,
) -> None:
    """Serve MLflow's UI and open a study's comparison of runs.

    The UI is served on this machine, and needs the token that is in the printed links.
    """
    with command(json) as out:
        location = Location.of(store, tracking_uri)
        token = None if location.web_address else ensure_token(location)
        running = port_in_use(location)
        served = location.web_address or (running and port in (None, running))
        chosen = None if served else free_port(port)
        document = arrival(location, study, parse_overrides(overrides or ()), chosen, token)
        out.finish(document, printing.arrival(document, location))
        link = document["comparison_url"] or document["page_url"] or document["experiments_url"]
        to_open = link if open_browser and not json and has_display() else None
        if to_open and token:
            to_open = forwarding_page(location, to_open)
        if chosen:
            serve(readable(location), chosen, to_open)
        if to_open:
            webbrowser.open(to_open)
