"""Sizes beyond which input is refused before any memory is spent on it."""

SYMBOLS = 1024  # the modulus, or the number of symbols in a table
CLASSES = 2**16  # the number of classes, or of tokens, in a user's task
WIDTH = 2048
FEEDFORWARD = 8192
DEPTH = 24
STEPS = 1_000_000_000
SEED = 2**32 - 1
SEEDS = 1000
FLOATS = 2**31  # the number of floats that one step may hold, which is 8 GB
PROBE_VALUES = 2**20  # the entries of one array that a probe returns
TABLE_BYTES = 64 * 2**20
SPEC_BYTES = 2**20
STAGE_TRIALS = 2000
STUDY_RUNS = 20_000
ARCHIVE_BYTES = 4 * 2**30  # unpacked
ARCHIVE_MEMBER_BYTES = 2**29
SPLITS = 32  # of one task; each adds two metrics to every evaluation
