"""The steps of a check, in three phases: build, test side by side, and time alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpu_check.steps import Step

ROOT = Path(__file__).resolve().parents[2]
BENCHMARKS = ("dropout", "cross_entropy", "random", "linear_cross_entropy")
_SANITIZERS = ("memcheck", "racecheck", "synccheck")
_DESCRIBE = (
    "nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader; "
    "nvcc --version | tail -n 2; c++ --version | head -n 1; echo $(nproc) cores; "
    '"$0" --version; "$0" -c "import importlib.metadata as m; print(m.version(\'torch\'))" | '
    "sed 's/^/PyTorch /'"
)


def _architectures() -> list[str]:
    """Return the option that builds for this machine's GPUs alone, which is quicker."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        found = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout
        numbers = sorted({int(each.replace(".", "")) for each in found.split()})
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    return [f"-DSAMEDICE_CUDA_ARCHITECTURES={';'.join(map(str, numbers))}"] if numbers else []


class Plan:
    """`rehearse` is None on a GPU; else "all", or "python" for the part that needs no nvcc."""

    def __init__(self, rehearse: str | None, jobs: int, timings: Path, gtest: str) -> None:
        self._gtest = Path(gtest).resolve() if gtest else ""
        self._rehearse, self._jobs, self._timings = rehearse, str(jobs), timings
        self._folder = ROOT / "build" / ("gpu-check" + (f"-{rehearse}" if rehearse else ""))
        self._package = self._folder / "package"
        path = self._package, ROOT / "tools", ROOT / "tests/gpu", os.environ.get("PYTHONPATH")
        self._environment = {
            "PYTHONPATH": os.pathsep.join(str(each) for each in path if each),
            # Other packages' plugins are slow to load, and some would start CUDA.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
            # Many steps share the cores.
            "OMP_NUM_THREADS": "2",
            "OMP_WAIT_POLICY": "passive",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        if rehearse:
            simulated = self._folder / "tests/gpu/libcore_simt.so"
            self._environment["SAMEDICE_SIMT_EXTENSION"] = str(simulated)
            self._environment["CUDA_VISIBLE_DEVICES"] = ""
        if rehearse == "all":
            stand_in = self._folder / "compat/cudnn/libcudnn.so"
            self._environment["SAMEDICE_CUDNN_STAND_IN"] = str(stand_in)

        self.machine = Step("machine", ["sh", "-c", _DESCRIBE, sys.executable])
        self._configure = Step("configure", self._configuration())
        self.build = [self._configure, *self._extension()]
        if rehearse == "python":  # as few processes as can be, since each imports PyTorch
            self.lanes = [[self._python("PyTorch tests", *self._pytest(ROOT / "tests/gpu"))]]
            self.timed = [self._benchmark("time everything", *BENCHMARKS)]
        else:
            self.lanes = [self._programs(), *([each] for each in self._python_checks())]
            self.timed = [self._benchmark(f"time {name}", name) for name in BENCHMARKS]

    @property
    def steps(self) -> list[Step]:
        """All of them, in the report's order."""
        return [self.machine, *self.build, *(s for lane in self.lanes for s in lane), *self.timed]

    def stage_sources(self) -> None:
        """Lay out the package, which the build then gives its extension module."""
        shutil.rmtree(self._package, ignore_errors=True)
        stale = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "python/samedice", self._package / "samedice", ignore=stale)

    def _configuration(self) -> list[str | Path]:
        switches = {"GPU_CHECK": True, "PYTHON": True, "SHARED": True}
        if self._rehearse == "all":  # as on a machine without Highway
            switches |= {"SIMT": True, "SIMD": False}
        if self._rehearse == "python":  # with the tests' flags, so that ccache has the objects
            switches |= {"SIMT": True, "CUDA": False, "COMPAT": False, "WERROR": True}
        return [
            *("cmake", "-S", ROOT, "-B", self._folder, "-G", "Ninja"),
            *(f"-DSAMEDICE_{name}={'ON' if on else 'OFF'}" for name, on in switches.items()),
            f"-DSAMEDICE_GTEST_SOURCE={self._gtest}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DCMAKE_INSTALL_RPATH={self._folder / 'src'}",
            *_architectures(),
        ]

    def _ninja(self, name: str, *targets: str) -> Step:
        command: list[str | Path] = ["ninja", "-C", self._folder, "-k0", "-j", self._jobs, *targets]
        return Step(name, command, [self._configure])

    def _extension(self) -> list[Step]:
        built = self._ninja("build the extension", "_core", *["core_simt"] * bool(self._rehearse))
        where = ("--install", self._folder, "--component", "python", "--prefix", self._package)
        return [built, Step("install the extension", ["cmake", *where], [built])]

    def _programs(self) -> list[Step]:
        label = "^simt$" if self._rehearse else "^gpu$"
        options = ("-L", label, "-j", self._jobs, "--output-on-failure", "--no-tests=error")
        # The programs that were built are worth running, even if another was not.
        ctest, needs = ["ctest", "--test-dir", str(self._folder), *options], [self._configure]
        some = Step("memcheck in C++", [*ctest, "-R", "^(dropout|token_stats)_cuda$"], needs)
        tests = Step("C++ tests", ctest, needs, excuse="skipped for want of GoogleTest")
        return [self._ninja("build the programs"), tests, self._sanitized("memcheck", some)]

    def _python(self, name: str, *arguments: str | Path) -> Step:
        return Step(name, [sys.executable, *arguments], self.build[-1:], self._environment)

    def _pytest(self, path: Path) -> list[str | Path]:
        return ["-m", "pytest", "-v", "--tb=short", "-pno:cacheprovider", "-pno:logging", path]

    def _benchmark(self, name: str, *arguments: str, timed: bool = True) -> Step:
        output = [f"--output={self._timings / arguments[0]}.jsonl"] if timed else []
        return self._python(name, "-m", "gpu_check.benchmark", *arguments, *output)

    def _sanitized(self, tool: str, step: Step) -> Step:
        options = f"--tool {tool} --error-exitcode 1 --report-api-errors no --target-processes all"
        ours = "--kernel-name", "kns=samedice"
        step.command = ["compute-sanitizer", *options.split(), *ours, *step.command]
        # Each tensor gets an allocation of its own, so that a step past its end is seen.
        step.environment = {**step.environment, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        step.excuse = "Device not supported"
        if self._rehearse or shutil.which("compute-sanitizer") is None:
            step.status = "skipped"
            step.note = "it needs a GPU" if self._rehearse else "compute-sanitizer is not installed"
        return step

    def _python_checks(self) -> list[Step]:
        # A process for each file, since one fault on the device fails all that follows it.
        files = sorted((ROOT / "tests/gpu").glob("test_*.py"))
        brief = *self._pytest(ROOT / "tests/gpu"), "-m", "brief"
        return [
            *(self._python(file.stem, *self._pytest(file)) for file in files),
            *(self._sanitized(tool, self._python(tool, *brief)) for tool in _SANITIZERS),
            # These also fill torch.compile's cache, which keeps the timed phase short.
            *(self._benchmark(f"check {name}", name, timed=False) for name in BENCHMARKS),
        ]
