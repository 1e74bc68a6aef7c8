"""A pasted trtexec line, in our own flags."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from trtmend.errors import UsageError


def _each(flags: str, advice: str) -> dict[str, str]:
    return {f"--{flag}": advice for flag in flags.split()}


_RENAMED = {"--saveEngine": "--output", "-o": "--output", "--computeCapabilities": "--target-gpu"}
_SO_ANYWAY = {
    *_each("noTF32 stronglyTyped skipInference buildOnly explicitBatch noBuilderCache profilingVerbosity cpuOnly", ""),
    *("--device=0", "--sparsity=disable", "--precisionConstraints=none", "--useDLACore=-1"),
}
# These leave the engine as it is, so the command goes on without them.
_PASSED_OVER = {
    **_each(
        "warmUp duration iterations avgRuns percentile sleepTime idleTime useSpinWait noSpinWait noDataTransfers"
        " useCudaGraph noCudaGraph separateProfileRun infStreams streams threads exportTimes useManagedMemory"
        " exposeDMA",
        "`trtmend bench --runs N` times an engine",
    ),
    **_each("dumpProfile exportProfile dumpLayerInfo exportLayerInfo", "`trtmend explain` lists the engine's steps"),
    **_each("dumpOutput exportOutput", "`trtmend run` saves an engine's outputs"),
    **_each("precisionConstraints", "the engine always keeps to the model's types"),
    **_each("avgTiming minTiming", "--optimization-level sets how long the builder searches"),
}
_WITH_TRTEXEC = "use `trtmend rewrite`, and give its model to trtexec with that flag"
_REFUSED = {
    **_each("int8 fp8 int4 calib calibProfile", "quantise the model to Q/DQ first, and convert that with no flag"),
    **_each("best", "use --fp16; for int8, quantise the model to Q/DQ first"),
    **_each("layerPrecisions layerOutputTypes", "use --fp16 with --keep-fp32 PATTERN"),
    **_each("inputIOFormats outputIOFormats", "inputs and outputs keep the model's types, unless you give --half-io"),
    **_each("loadInputs", "use --inputs, with an .npz file or a folder of .npy files"),
    **_each("staticPlugins plugins", "set TRTMEND_PLUGIN_LIBRARIES; mmdeploy's nodes need no library"),
    **_each("device", "set CUDA_VISIBLE_DEVICES"),
    **_each("batch maxBatch", "give the batch in --shapes, or in --minShapes, --optShapes and --maxShapes"),
    **_each(
        "dynamicPlugins setPluginsToSerialize useDLACore allowGPUFallback buildDLAStandalone sparsity"
        " refit stripWeights stripAllWeights versionCompatible vc hardwareCompatibilityLevel runtimePlatform"
        " excludeLeanRuntime tacticSources preview directIO maxAuxStreams allowWeightStreaming weightStreamingBudget"
        " tilingOptimizationLevel maxTactics safe consistency pluginInstanceNorm",
        _WITH_TRTEXEC,
    ),
}


@dataclass
class Line:
    words: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def translated(words: Sequence[str], verbs: Collection[str]) -> Line:
    """With no verb, the line gets the one that does what trtexec would."""
    flags = {word.partition("=")[0] for word in words}
    if words and words[0] not in verbs and flags & {"--onnx", "--loadEngine"}:
        verb = "convert" if "--saveEngine" in flags else "bench" if "--loadEngine" in flags else "check"
        words = [verb, *words[words[0] == "trtexec" :]]
    line = Line()
    for word in words:
        line.words += _translate(word, words[0], line.notes)
    return line


def _translate(word: str, verb: str, notes: list[str]) -> list[str]:
    flag, equals, value = word.partition("=")
    if flag in ("--onnx", "--loadEngine"):
        return [value] if equals else []
    if flag == "--computeCapabilities":
        value = ",".join(f"sm{number}" for number in value.split(","))
    if flag in _RENAMED or (flag, verb) == ("--iterations", "bench"):
        return [f"{_RENAMED.get(flag, '--runs')}{equals}{value}"] if equals or flag != "-o" else [word]
    if flag == "--memPoolSize":
        pool, _, size = value.partition(":")
        if pool != "workspace" or "," in size:
            raise UsageError(f"of the pools of --memPoolSize, only workspace:SIZE can be set; else {_WITH_TRTEXEC}")
        return [f"--workspace={size}"]
    is_plain_format = flag.endswith("IOFormats") and set(value.split(",")) == {"fp32:chw"}
    if flag in _SO_ANYWAY or word in _SO_ANYWAY or is_plain_format:
        return []
    if flag in _PASSED_OVER:
        notes.append(f"trtexec's {flag} is passed over: {_PASSED_OVER[flag]}")
        return []
    if flag in _REFUSED and (flag != "--plugins" or value.endswith((".so", ".dll"))):
        raise UsageError(f"trtexec's {flag} has no meaning here: {_REFUSED[flag]}")
    return [word]
