"""The name and the colour of each arm of a study, for MLflow, the registry, tables and figures.

An arm is one configuration, whichever stages try it and on whichever seeds.
"""

import colorsys
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from grokops.specs.overrides import Document
from grokops.specs.study import StageSpec, StudySpec
from grokops.study.record import Configuration, StudyRecord
from grokops.study.stages import Stage, Trial
from grokops.tracking.naming import BASELINE, differences, is_method_key, settings_label, short_key
from grokops.tracking.naming import arm as method_name

# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#5B2C83", "#8C510A", "#999933", "#555555"),
)


@dataclass(frozen=True)
class Arm:
    """How one configuration is shown. No two arms of a study share a name or a colour."""

    name: str  # such as `Shrinkage`, `geomdr d*=8` or `baseline width=16`
    colour: str  # as `#RRGGBB`
    method: (
        str  # what it is a setting of, such as `geomdr`; this is the `arm` of tags and CSV files
    )
    settings: str  # all that differs from the study's baseline, such as `d*=0 λ=0.3 t_s=200`

    @property
    def label(self) -> str:
        """The name, followed in brackets by the settings that it leaves out."""
        every = re.split(r" (?=\S+=)", self.settings)
        rest = " ".join(setting for setting in every if not _says(self.name, setting))
        return f"{self.name} ({rest})" if rest else self.name


def arms(record: StudyRecord, stages: Iterable[Stage], winner: Trial | None) -> dict[str, Arm]:
    """Return each arm of a study under its `Configuration.key`, the most prominent first."""
    study, baseline = record.study, record.baseline
    titled = [spec for spec in study.all_stages if _names_its_arms(study, spec)]
    configurations, pairs = {baseline.key: baseline}, {baseline.key}
    titles: dict[str, str] = {}
    leaders: dict[str, StageSpec] = {}  # the arms that stand for their stages
    for stage in stages:
        spec, confirmed = stage.spec, record.confirmed.get(stage.spec.name)
        for own in (*record.trials[spec.name], *([confirmed] if confirmed else [])):
            configurations.setdefault(own.key, own)
            if spec in titled:
                titles.setdefault(own.key, spec.title)
            if spec.paired:
                configurations.setdefault(own.plain.key, own.plain)
                pairs.add(own.plain.key)
        chosen = stage.trials[0] if spec.size == 1 and stage.trials else stage.carried
        leader = confirmed or (chosen and chosen.configuration)
        if spec in titled and leader and leader.key not in pairs:
            leaders[leader.key], titles[leader.key] = spec, spec.title
    titles |= dict.fromkeys(pairs, BASELINE)

    changed = {key: differences(c.spec, baseline.settings) for key, c in configurations.items()}
    methods = {
        key: titles.get(key) or _method(c, changed[key]) for key, c in configurations.items()
    }
    swept = dict.fromkeys(key for spec in study.all_stages for key in spec.axes)
    names = {}
    for method, keys in _grouped(methods).items():
        varying = _varying([configurations[key] for key in keys])
        for key in keys:
            own = configurations[key]
            shown = [name for name in swept if name in varying]
            if key in leaders and not leaders[key].paired:
                shown = []
            elif key not in titles:
                shown += [name for name in changed[key] if not is_method_key(name)]
            # Without a title or a method, the settings alone say what the arm is.
            start = method if key in titles or own.spec.every_method else ""
            names[key] = _extended(start, own, shown) or method
    names = _distinct(names, configurations)

    # A titled stage has its colour by its place in the file, and so the same in every setting.
    supply = _colours()
    colours = {baseline.key: next(supply)}
    if winner and not any(spec.competes for spec in titled):
        colours.setdefault(winner.configuration.key, next(supply))
    reserved = {spec.name: next(supply) for spec in titled}
    colours |= {key: reserved[spec.name] for key, spec in leaders.items() if key not in colours}
    for key in (*([winner.configuration.key] if winner else []), *configurations):
        if key not in colours:
            colours[key] = next(supply)
    return {
        key: Arm(names[key], colour, methods[key], settings_label(changed[key]))
        for key, colour in colours.items()
    }


def _names_its_arms(study: StudySpec, stage: StageSpec) -> bool:
    """Return whether a stage's title says what its arms are.

    The name of a control or of one of several rivals does. That of a step in tuning, such as
    `strength`, does not.
    """
    rivals = study.confirm.stages if study.confirm else ()
    is_rival = len(rivals) > 1 and stage.name in rivals and stage.after is None
    is_tuning = all(_sweeps_geomdr(other) for other in study.stages if other.name in rivals)
    return bool(stage.label) or stage.control or (is_rival and not is_tuning)


def _sweeps_geomdr(stage: StageSpec) -> bool:
    """Return whether a stage only tries settings of GeomDR, and is not plain shrinkage."""
    keys = {*stage.set, *stage.axes}
    usual = {f"regularizer.{key}" for key in ("d_star", "lambda_max", "start", "ramp")}
    return bool(stage.axes) and keys <= usual and stage.set.get("regularizer.d_star") != 0


def _method(configuration: Configuration, changed: Document) -> str:
    """Name an arm's methods or, if it has none, the optimiser or the settings that it changes."""
    if configuration.spec.every_method:
        return method_name(configuration.spec)
    kinds = [settings_label({k: v}).partition("=")[2] for k, v in changed.items() if ".kind" in k]
    return "+".join(kinds or dict.fromkeys(map(short_key, changed))) or "variant"


def _grouped(values: Mapping[str, str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, value in values.items():
        groups[value].append(key)
    return groups


def _varying(configurations: Sequence[Configuration]) -> list[str]:
    """Return the keys in whose values the configurations do not all agree."""
    first, *others = every = [configuration.settings for configuration in configurations]
    keys = dict.fromkeys(key for settings in every for key in settings)
    return [key for key in keys if any(other.get(key) != first.get(key) for other in others)]


def _extended(name: str, configuration: Configuration, keys: Iterable[str]) -> str:
    values = {key: configuration.settings[key] for key in keys if key in configuration.settings}
    settings = settings_label(values)
    key, _, rest = settings.partition("=")
    if key and _words(name).endswith(_words(key)):  # as in `Tuned weight decay=0.3`
        return f"{name}={rest}"
    return f"{name} {settings}".strip()


def _says(name: str, setting: str) -> bool:
    return f"{_words(setting)} " in f"{_words(name)} "


def _words(text: str) -> str:
    return " " + re.sub(r"[_-]", " ", text.lower())


def _distinct(names: dict[str, str], configurations: Mapping[str, Configuration]) -> dict[str, str]:
    """Tell arms of one name apart by the settings in which they differ, or else by a number."""
    distinct: dict[str, str] = {}
    taken: set[str] = set()
    for name, keys in _grouped(names).items():
        varying = _varying([configurations[key] for key in keys])
        for key in keys:
            own = configurations[key]
            unsaid = [k for k in varying if not _says(name, _extended("", own, [k]))]
            longer = _extended(name, own, unsaid)
            numbered = (f"{longer} ({number})" for number in itertools.count(2))
            distinct[key] = next(n for n in itertools.chain([longer], numbered) if n not in taken)
            taken.add(distinct[key])
    return distinct


def _colours() -> Iterator[str]:
    """Yield colours without repeating one: the palette, then hues a golden angle apart."""
    yield from PALETTE
    used = set(PALETTE)
    for number in itertools.count():
        hue, lightness = number * 0.381966 % 1, 0.45 + 0.25 * (number * 0.414214 % 1)
        channels = colorsys.hls_to_rgb(hue, lightness, 0.55)
        colour = "#" + "".join(f"{round(255 * channel):02X}" for channel in channels)
        if colour not in used:
            used.add(colour)
            yield colour
