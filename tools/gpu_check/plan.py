"""The steps of a check, and how its time is shared out."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gpu_check.steps import Stage, Step

ROOT = Path(__file__).resolve().parents[2]
PHASES = ("record", "build", "time", "tune", "test")
# The one-pass loss alone has blocks that wait for each other, so a hang there must cost no other.
BENCHMARKS = ("cross_entropy", "dropout", "fused", "training", "draws", "one_pass")
_COMPILED = ("cross_entropy", "dropout", "fused")
_TUNED = ("cross_entropy", "dropout", "draws", "one_pass")
_COMPILERS = 6
_SANITIZERS = ("memcheck", "racecheck", "synccheck")
_SANITIZED_PROGRAMS = "^(dropout|token_stats|sampling|softmax_dropout|divergence)_cuda$"
_VERSIONS = """
import importlib.metadata as m, platform
def version(name):
    return next((each.version for each in m.distributions(name=name)), "absent")
names = "torch", "triton", "transformers", "liger_kernel"
print("Python", platform.python_version(), *(f"{name} {version(name)}" for name in names))
"""
_DESCRIBE = (
    "nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader; "
    '"$0" -c "$1"; '
    "echo $(nproc) cores, $(nvcc --version | grep release), $(c++ --version | head -n 1)"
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

    def __init__(self, rehearse: str | None, jobs: int, gtest: str, phases: Sequence[str]) -> None:
        self._gtest = Path(gtest).resolve() if gtest else ""
        self._rehearse, self._jobs = rehearse, str(jobs)
        self._folder = ROOT / "build" / ("gpu-check" + (f"-{rehearse}" if rehearse else ""))
        self.results = self._folder / "results"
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

        self.machine = Step("machine", ["sh", "-c", _DESCRIBE, sys.executable, _VERSIONS])
        self._configure = Step("configure", self._configuration())
        if rehearse != "python" and shutil.which("nvcc") is None:
            self._configure.status, self._configure.note = "failed", "nvcc is not on the PATH"
        self._build = [self._configure, *self._extension()]
        # Every other phase starts with the build, which is quick once it has been done.
        self.builds = bool(rehearse) or set(phases) != {"record"}
        # The weights add up to 28, so the build may take half of the time. The tests come last,
        # since they take whatever they are given.
        self.stages = [Stage(self._first_lanes("record" in phases), 14)]
        if rehearse == "python":
            self.stages += self._few_processes(phases)
            return
        if "time" in phases:
            self.stages.append(Stage([[self._compiling(k)] for k in range(_COMPILERS)], 2))
            self.stages.append(Stage([[self._measuring(["time"], b) for b in BENCHMARKS]], 6, True))
        if "tune" in phases:
            self.stages.append(Stage([[self._measuring(["tune"], b) for b in _TUNED]], 2, True))
        if "test" in phases:
            lanes = [[each] for each in (*self._confirming(phases), *self._python_checks())]
            self.stages.append(Stage([self._programs(), *lanes], 4))

    @property
    def steps(self) -> list[Step]:
        """All of them, in the report's order."""
        return [step for stage in self.stages for step in stage.steps]

    def _first_lanes(self, records: bool) -> list[list[Step]]:
        recording = self._python("record", "-m", "gpu_check.record", self.results / "hardware")
        recording.in_summary = True
        if self._rehearse:  # whose stand-ins for PyTorch's random kernels are ours
            return [[self.machine], self._build + [recording] * records]
        recording.needs = ()
        return [[recording] * records, [self.machine], self._build * self.builds]

    def _confirming(self, phases: Sequence[str]) -> list[Step]:
        arguments = "-m", "gpu_check.confirm", self.results / "hardware"
        step = self._python("replay the recording", *arguments)
        step.in_summary = True
        return [step] * ("record" in phases)

    def _few_processes(self, phases: Sequence[str]) -> list[Stage]:
        """Each process imports PyTorch, which is most of a rehearsal's work."""
        lanes = []
        if "test" in phases:
            lanes.append([self._python("PyTorch tests", *self._pytest(ROOT / "tests/gpu"))])
            lanes.append(self._confirming(phases))
        if modes := [mode for mode in ("time", "tune") if mode in phases]:
            lanes.append([self._measuring(modes, *BENCHMARKS)])
        return [Stage(lanes, 14)]

    def stage_sources(self) -> None:
        """Lay out the package, which the build then gives its extension module."""
        shutil.rmtree(self._package, ignore_errors=True)
        stale = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "python/samedice", self._package / "samedice", ignore=stale)

    def _configuration(self) -> list[str | Path]:
        switches = {"GPU_CHECK": True, "PYTHON": True, "SHARED": True}
        if self._rehearse != "python":  # Highway may be absent, and nothing is timed on the CPU
            switches |= {"SIMD": False}
        if self._rehearse == "all":
            switches |= {"SIMT": True}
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
        stand_ins = {"python": ["core_simt"], "all": ["core_simt", "samedice_cudnn"]}
        built = self._ninja(
            "build the extension", "_core", *stand_ins.get(self._rehearse or "", [])
        )
        where = ("--install", self._folder, "--component", "python", "--prefix", self._package)
        return [built, Step("install the extension", ["cmake", *where], [built])]

    def _programs(self) -> list[Step]:
        label = "^simt$" if self._rehearse else "^gpu$"
        options = ("-L", label, "-j", self._jobs, "--output-on-failure", "--no-tests=error")
        # The programs that were built are worth running, even if another was not.
        ctest, needs = ["ctest", "--test-dir", str(self._folder), *options], [self._configure]
        some = Step("memcheck in C++", [*ctest, "-R", _SANITIZED_PROGRAMS], needs)
        tests = Step("C++ tests", ctest, needs, excuse="skipped for want of GoogleTest")
        return [self._ninja("build the programs"), tests, self._sanitized("memcheck", some)]

    def _python(self, name: str, *arguments: str | Path) -> Step:
        simulated = ["-m", "simulated_cuda"] if self._rehearse and arguments[1] != "pytest" else []
        command = [sys.executable, *simulated, *arguments]
        return Step(name, command, self._build[-1:], self._environment)

    def _pytest(self, path: Path) -> list[str | Path]:
        return ["-m", "pytest", "-v", "--tb=short", "-pno:cacheprovider", "-pno:logging", path]

    def _measuring(self, modes: Sequence[str], *groups: str) -> Step:
        name = f"{' and '.join(modes)} {groups[0] if len(groups) == 1 else 'everything'}"
        order = BENCHMARKS.index(groups[0])
        output = self.results / "timings" / f"{order}-{modes[0]}-{groups[0]}.jsonl"
        options = [f"--output={output}", *(f"--{mode}" for mode in modes)]
        return self._python(name, "-m", "gpu_check.benchmark", *groups, *options)

    def _compiling(self, part: int) -> Step:
        """These fill torch.compile's cache side by side, which keeps the timed stage short."""
        arguments = *_COMPILED, "--compile", str(part), str(_COMPILERS)
        return self._python(f"compile peers {part + 1}", "-m", "gpu_check.benchmark", *arguments)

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
        ]
