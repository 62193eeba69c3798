"""Keeps users' code, and grokops itself, from changing the process's global state for others."""

import functools
import importlib.abc
import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

import numpy as np

from grokops.plugins.local_imports import LocalFiles, installed_packages

# This lock guards `sys.modules` and the random generators, which all threads share.
_PROCESS = threading.RLock()


@contextmanager
def undisturbed() -> Iterator[None]:
    """Restore the random states, torch's thread count and `sys.path` when the block ends."""
    with ExitStack() as restore:
        restore.callback(_PROCESS.release)
        restore.callback(sys.path.__setitem__, slice(None), list(sys.path))
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                device = torch.cuda.current_device()
                restore.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(), device)
        # This runs first, so that nothing is restored while another thread draws random numbers.
        restore.callback(_PROCESS.acquire)
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators. Other threads wait to seed them."""
    import torch

    with _PROCESS:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
        yield


class LocalModules(importlib.abc.Loader):
    """A plug-in's local modules, which can be imported only inside `visible`.

    This lets two plug-ins in two folders each have their own `helper.py`. A module is run from its
    text in `files`, whatever is on disk. A module that `files` lacks, as in a spec that was stored
    without its local files, comes from the folder, unless a package of that name is installed.
    """

    def __init__(self, folder: Path, files: LocalFiles) -> None:
        self.folder = folder
        self.modules: dict[str, ModuleType] = {}
        self.path: list[str] = []  # what the user's code has added to `sys.path`
        self._texts = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): text
            for name, text in files.items()
        }
        self._packages = {".".join(up.parts) for name in files for up in Path(name).parents[:-1]}

    def _holds(self, name: str) -> bool:
        """Return whether the folder has this top-level module, and no installed package does."""
        return (
            PathFinder.find_spec(name, [str(self.folder)]) is not None
            and name not in installed_packages()
        )

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        if name in self._texts or name in self._packages:
            return self._from_files(name, path)
        if path is None and self._holds(name):
            self._names.add(name)
            return PathFinder.find_spec(name, [str(self.folder)])
        return None

    def _from_files(self, name: str, path: Sequence[str] | None) -> ModuleSpec:
        """Describe a module in `files`. It keeps its path, as data may lie beside it."""
        stem, is_package = self.folder.joinpath(*name.split(".")), name in self._packages
        found = PathFinder.find_spec(name, path or [str(self.folder), *sys.path])
        usual = stem / "__init__.py" if is_package else stem.with_suffix(".py")
        spec = ModuleSpec(name, self, origin=(found and found.origin) or str(usual))
        spec.has_location = True
        if is_package:
            spec.submodule_search_locations = [str(Path(str(spec.origin)).parent)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        text = self._texts.get(module.__name__, "")  # a package may lack an `__init__.py`
        exec(compile(text, str(module.__file__), "exec"), vars(module))

    @functools.cached_property
    def _names(self) -> set[str]:
        """The top-level names to swap in `sys.modules`: those that the plug-in imports, and those
        of the folder's modules that other code may have imported from elsewhere."""
        stems = {path.stem for path in self.folder.glob("*")} - {"__main__"}
        kept = {name.partition(".")[0] for name in self._texts}
        return kept | {name for name in stems & sys.modules.keys() if self._holds(name)}

    def _take_out(self) -> dict[str, ModuleType]:
        """Remove the modules under `_names` from `sys.modules`, and return them."""
        if not any(name in sys.modules for name in self._names):
            return {}
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names}

    @contextmanager
    def visible(self) -> Iterator[None]:
        """Make these modules importable inside the block, hiding any others of the same names."""
        with _PROCESS:
            if self in sys.meta_path:
                yield
                return
            others, path = self._take_out(), list(sys.path)
            sys.modules.update(self.modules)
            sys.meta_path.insert(0, self)
            sys.path[:0] = self.path
            try:
                yield
            finally:
                self.path = [entry for entry in sys.path if entry not in path]
                sys.path[:] = path
                sys.meta_path.remove(self)
                self.modules = self._take_out()
                sys.modules.update(others)
