import subprocess
import sys

import pytest

from grokops.engines.native.library import instruction_sets
from tests import lab

pytestmark = pytest.mark.slow
FLAGS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mfma"],
}


# For each sanitizer: the compiler's flags, its runtime, and the tests to run under it.
SANITIZERS = {
    "memory": (["-fsanitize=address,undefined", "-D_GLIBCXX_ASSERTIONS"], "libasan", ""),
    "threads": (["-fsanitize=thread"], "libtsan", "threads"),
}
BUILDS = [*(("memory", name) for name in instruction_sets()), ("threads", "baseline")]


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's runtime")
@pytest.mark.parametrize(("sanitizer", "instruction_set"), BUILDS)
def test_the_shape_tests_under_a_sanitizer(sanitizer, instruction_set, tmp_path):
    library, source = tmp_path / "sanitized.so", lab.ROOT / "grokops/engines/native/src/api.cpp"
    checks, runtime, chosen = SANITIZERS[sanitizer]
    options = ["-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", "-fno-sanitize-recover=all"]
    options += checks + FLAGS[instruction_set]
    subprocess.run(["g++", *options, source, "-o", library], check=True)
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}.so"], text=True).strip()
        for name in (runtime, "libstdc++")
    ]
    variables = lab.environment(
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0",  # Python itself never frees everything
        TSAN_OPTIONS="halt_on_error=1",
        GROKOPS_TEST_LIBRARY=str(library),
    )
    line = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", "-k", chosen]
    line.append("tests/engines/test_native_shapes.py")
    done = subprocess.run(line, cwd=lab.ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
