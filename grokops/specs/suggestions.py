"""Which key a user meant by one that does not exist."""

import difflib
from collections.abc import Sequence

# What papers and other code bases call our settings, in lower case and without underscores.
_COMMON_NAMES = {
    "steps": "epochs nepochs numepochs maxepochs iterations iters maxiters maxsteps nsteps "
    "numsteps trainsteps budget",
    "eval_every": "evalinterval evalfreq evalsteps logevery loginterval",
    "seed": "randomseed",
    "task.name": "operation op dataset",
    "task.modulus": "p prime mod modulo",
    "task.train_fraction": "fractrain trainfrac trainratio trainsize trainingfraction fraction",
    "task.validation_fraction": "valfraction valfrac",
    "task.split_seed": "dataseed",
    "task.path": "file csv",
    "model.kind": "arch architecture",
    "model.width": "dmodel dim hidden hiddendim hiddensize nembd",
    "model.depth": "layers nlayer nlayers numlayers nblocks numblocks",
    "model.heads": "nhead nheads numheads",
    "model.feedforward": "dff dmlp ffndim mlpdim dimfeedforward",
    "model.embedding": "embeddim embeddingdim dembed",
    "optimizer.lr": "learningrate eta",
    "optimizer.weight_decay": "wd decay l2",
    "optimizer.betas": "beta1 beta2",
    "optimizer.eps": "epsilon",
    "optimizer.batch_size": "batch bs minibatch",
    "optimizer.warmup": "warmupsteps",
    "optimizer.schedule": "scheduler lrschedule",
    "optimizer.clip_norm": "clip gradclip maxgradnorm",
    "grok.test_threshold": "threshold",
    "regularizer.kind": "method",
    "regularizer.lambda_max": "lambda lam λ strength",
    "regularizer.d_star": "d*",
    "regularizer.start": "ts tstart startstep",
    "regularizer.ramp": "tramp rampsteps",
}
_MEANING = {name: key for key, names in _COMMON_NAMES.items() for name in names.split()}
_CLOSE = 0.75  # a slip of a letter or two
_CLOSE_IN_SECTION = 0.65  # as of "alfa" for "alpha"


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def suggestion(key: str, known: Sequence[str]) -> str | None:
    """The known dotted key with this meaning or nearly this spelling, if there is one."""
    section, _, leaf = key.rpartition(".")
    siblings = [k for k in known if k.rpartition(".")[0] == section]
    # Later ones win: of two keys with one last word, the sibling or else the first.
    by_leaf = {_plain(k.rpartition(".")[2]): k for k in (*reversed(known), *siblings)}
    if leaf in ("type", "name", "kind"):  # of a section, these all ask which one it is
        chosen = (f"{section}.kind", f"{section}.name")
        return next((k for k in chosen if k in known), None)
    if _MEANING.get(_plain(leaf)) in known and by_leaf.get(_plain(leaf)) not in siblings:
        return _MEANING[_plain(leaf)]
    nearest = difflib.get_close_matches(_plain(leaf), by_leaf, n=1, cutoff=_CLOSE)
    if not nearest and (section or len(siblings) == len(known)):
        own = [name for name, known_key in by_leaf.items() if known_key in siblings]
        nearest = difflib.get_close_matches(_plain(leaf), own, n=1, cutoff=_CLOSE_IN_SECTION)
    return by_leaf[nearest[0]] if nearest and by_leaf[nearest[0]] != section else None
