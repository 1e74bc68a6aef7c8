"""What the verbs return. `Report.to_dict` is the JSON report."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from trtmend.version import VERSION

if TYPE_CHECKING:
    import onnx

REPORT_VERSION = 1
PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"
REWRITTEN_MODEL = "the rewritten model, as nothing runs the original"  # a reference that shows less
NOTHING_REWRITTEN = "nothing was rewritten"  # why the ONNX comparison is not run


class HasWeights(Protocol):
    def with_weights(self) -> onnx.ModelProto: ...


@dataclass(frozen=True, kw_only=True)
class Finding:
    node: str
    op: str
    scope: str  # the branches and bodies around the node; empty in the main graph
    source: str | None  # the exporter's file and line
    code: str
    cause: str
    status: str  # "fixed", "blocked", "kept" for a node that is passed through unjudged, or "faster"
    action: str  # what was done, or what the user can do
    rule: str | None = None
    miscomputes: bool = False
    standard_accepts: bool = False
    before: str = ""
    after: tuple[str, ...] = ()


@dataclass(kw_only=True)
class OutputComparison:
    """One output, on the feed where it did worst."""

    name: str
    status: str
    message: str = ""
    feed: str = ""
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    position: tuple[int, ...] = ()
    rel_position: tuple[int, ...] = ()
    mismatch_share: float = 0.0
    cosine_similarity: float | None = None
    atol: float = 0.0
    rtol: float = 0.0
    noise: float = 0.0  # the most that measured rounding noise added to the tolerance
    excess: float = 0.0  # the worst error over its allowance; above 1 fails
    feeds: int = 0  # on which a fault in it could have shown
    blind_feeds: int = 0  # on which rounding hid it
    smallest_fault: float | None = None  # the share of its size by which it must be off to fail, on its sharpest feed
    top_k_share: float | None = None  # of the rows, those whose K largest scores are of the same classes
    histogram: dict[str, int] = field(default_factory=dict)  # absolute errors, by power of ten
    error_map: list[list[float]] | None = field(default=None, repr=False)  # of an image-like output

    def __bool__(self) -> bool:
        return self.status != FAILED


@dataclass(frozen=True, kw_only=True)
class Divergence:
    tensor: str
    node: str
    op: str
    rule: str | None


@dataclass(frozen=True, kw_only=True)
class Coverage:
    reached: int
    impossible: int  # proved never to be taken
    unreached: tuple[str, ...]


@dataclass(kw_only=True)
class Step:
    status: str = NOT_RUN
    message: str = ""


@dataclass(kw_only=True)
class Comparison(Step):
    reference: str | None = None
    feeds: int = 0
    dropped_feeds: int = 0
    outputs: list[OutputComparison] = field(default_factory=list)
    coverage: Coverage | None = None
    divergence: Divergence | None = None
    notes: list[str] = field(default_factory=list)  # what was tried, and what was not
    input_ranges: dict[str, list[float]] = field(default_factory=dict)  # the least and largest value that was fed
    failing_feed: str | None = None  # where it was saved
    replay: str | None = None  # the command that runs it again

    @property
    def vouches_for_the_result(self) -> bool:
        return self.status == PASSED and self.reference != REWRITTEN_MODEL

    @property
    def excess(self) -> float:
        """How far it is from passing: the worst error over its allowance."""
        worst = max((output.excess for output in self.outputs), default=0.0)
        return math.inf if self.status == FAILED and worst <= 1 else worst


@dataclass(frozen=True, kw_only=True)
class Timing:
    engine: str
    median_ms: float
    p99_ms: float
    runs_per_second: float


@dataclass(frozen=True, kw_only=True)
class KeptNode:
    node: str
    op: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class LowerPrecision:
    dtype: str
    share: float  # of the multiply-adds, in that type
    kept: tuple[KeptNode, ...] = ()  # in float32
    repeat_flag: str = ""  # makes the same choice without the search


@dataclass(frozen=True, kw_only=True)
class Binding:
    """An input or output of the engine."""

    name: str
    dtype: str
    shape: tuple[int, ...]  # -1 where it varies
    profiles: tuple[dict[str, list[int]], ...] = ()  # the min, opt and max of each profile, for an input that varies
    holds_sizes: bool = False  # its values are sizes, and `profiles` gives those


@dataclass(frozen=True, kw_only=True)
class Bindings:
    runtime: str
    target_gpus: tuple[str, ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]


@dataclass(frozen=True, kw_only=True)
class Place:
    """A node of the user's model."""

    node: str
    op: str
    scope: str
    source: str | None


@dataclass(frozen=True, kw_only=True)
class LoopCost:
    place: Place | None
    launches: int  # of one trip, without those of the loops inside it
    waits: int
    trips: int | None  # on the first feed
    most_trips: int | None  # on any feed


@dataclass(frozen=True, kw_only=True)
class Wait:
    place: Place | None
    reason: str  # what the host has to learn


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Counts from the compiled plan, and no times. All are None unless the status is "passed"."""

    status: str = NOT_RUN
    message: str = ""
    launches: int | None = None  # with the steps of each loop counted once
    waits: int | None = None
    activation_bytes: int | None = None  # at the max shapes
    weight_bytes: int | None = None
    fused_attention: int | None = None
    run_launches: int | None = None  # with each loop counted for its most trips; None if those are not known
    run_waits: int | None = None
    loops: tuple[LoopCost, ...] = ()
    causes_of_waits: tuple[Wait, ...] = ()


@dataclass(frozen=True, kw_only=True)
class EngineStep:
    name: str
    kind: str
    is_wait: bool
    loop: int | None  # its place in the cost's `loops`
    places: tuple[Place, ...]
    after: tuple[int, ...]  # the steps whose results it reads
    shape: tuple[int, ...]  # of its largest result; -1 where it varies
    read_bytes: int
    written_bytes: int
    alive_bytes: int


@dataclass(frozen=True, kw_only=True)
class Unfused:
    place: Place
    reason: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    steps: tuple[EngineStep, ...]
    unfused: tuple[Unfused, ...]
    stock: Cost


@dataclass(kw_only=True)
class Report:
    """True if all that was run succeeded."""

    command: str
    source: str
    trtmend_version: str = VERSION
    backend: str | None = None  # the product
    target: str | None = None  # with the version that the model is repaired for, as --backend spells it
    stand_in: str | None = None  # the TensorRT that built and parsed it in the target's place
    findings: list[Finding] = field(default_factory=list)
    speedups: list[Finding] = field(default_factory=list)  # rewrites of nodes that needed no repair
    changed_types: dict[str, dict[str, str]] = field(default_factory=dict)
    fixed_inputs: dict[str, Any] = field(default_factory=dict)
    renamed_axes: dict[str, list[str | None]] = field(default_factory=dict)  # by input, with their former names
    batch_axes: dict[str, int] = field(default_factory=dict)  # by input, where the model had its traced batch
    padded_outputs: dict[str, list[int]] = field(default_factory=dict)  # with the axes that their counts give
    relied_on_ranges: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    max_lengths: dict[str, int] = field(default_factory=dict)  # the assumed bounds of sizes computed from data
    data_sizes: int = 0  # how many sizes the engine computes from data
    integer_share: float | None = None  # of a quantised model's multiply-adds, those that kept integer form
    precision: LowerPrecision | None = None
    bindings: Bindings | None = None
    onnx_comparison: Comparison = field(default_factory=Comparison)
    build: Step = field(default_factory=Step)
    network_comparison: Comparison = field(default_factory=Comparison)
    engine_comparison: Comparison = field(default_factory=Comparison)
    cost: Cost = field(default_factory=Cost)
    budget: Step | None = None
    explanation: Explanation | None = None
    timings: list[Timing] = field(default_factory=list)
    suggested_flags: list[str] = field(default_factory=list)  # the words that the command lacked
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    variants: list[Report] = field(default_factory=list)  # one for each value of `split_on`
    error: str | None = None
    exit_code: int = 0

    def __post_init__(self) -> None:
        self.engine: bytes | None = None
        self._rewritten: HasWeights | None = None

    @cached_property
    def model(self) -> onnx.ModelProto | None:
        """The rewritten model, with its weights loaded; None unless the run succeeded."""
        return self._rewritten.with_weights() if self._rewritten else None

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok

    @property
    def blockers(self) -> list[Finding]:
        found = [finding for finding in self.findings if finding.status == "blocked"]
        return found + [finding for variant in self.variants for finding in variant.blockers]

    @property
    def steps(self) -> dict[str, Step]:
        return {
            "ONNX comparison": self.onnx_comparison,
            "Engine build": self.build,
            "Network comparison": self.network_comparison,
            "Engine comparison": self.engine_comparison,
            **({"Budget": self.budget} if self.budget else {}),
        }

    @property
    def comparisons(self) -> list[Comparison]:
        return [step for step in self.steps.values() if isinstance(step, Comparison)]

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=lambda pairs: {key: value for key, value in pairs if key != "error_map"})
        return {"format": "trtmend-report", "version": REPORT_VERSION, "ok": self.ok, **fields}
