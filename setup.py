"""What pyproject.toml cannot say: the native engine's builds, and the wheel's TOML files."""

import platform
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

SOURCES = Path("grokops/engines/native/src")
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-pthread"]
# Python builds with -fwrapv, which keeps the compiler from simplifying loop indices.
FLAGS += ["-fno-wrapv", "-fno-math-errno", "-ffp-contract=fast"]
# One library an instruction set, so that no wide instruction can leak into the baseline's code.
INSTRUCTION_SETS = {"baseline": []}
if platform.machine() == "x86_64" and "universal" not in sysconfig.get_platform():
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma", "-mprefer-vector-width=512"]


class BuildWithStudies(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            for file in (*Path("studies").glob("*.toml"), *Path("presets").glob("*.toml")):
                folder = Path(self.build_lib, "grokops", file.parent)
                self.mkpath(str(folder))
                self.copy_file(str(file), str(folder))


setup(
    cmdclass={"build_py": BuildWithStudies},
    ext_modules=[
        Extension(
            f"grokops.engines.native._{name}",
            sources=[str(SOURCES / "api.cpp")],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=FLAGS + flags,
            extra_link_args=["-pthread"],
            language="c++",
            optional=True,  # without a compiler, grokops installs and uses its torch engine
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
)
