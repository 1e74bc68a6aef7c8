"""What a rewritten model carries beside its graph."""

from __future__ import annotations

import functools
from dataclasses import replace

import onnx

from trtmend.model.exporter import Cover
from trtmend.model.files import Model
from trtmend.model.graph import Graph
from trtmend.model.record import Record, stamp
from trtmend.pipeline.job import Job
from trtmend.rules import plugins


def cover_for(job: Job, opset: int, record: Record) -> Cover:
    return replace(job.source.cover, opset=opset, finish=functools.partial(_finish, job, record))


def original_with(job: Job, record: Record) -> Model:
    """For a graph that needed no change, but rests on something that must be recorded."""
    proto = onnx.ModelProto()
    proto.CopyFrom(job.original.proto)
    _describe(job, record, proto)
    return Model(proto, job.original.folder)


def _finish(job: Job, record: Record, graph: Graph, proto: onnx.ModelProto) -> None:
    _describe(job, record, proto)
    if any(node.is_plugin for node in graph.walk()):
        plugins.attach_native_forms(proto)


def _describe(job: Job, record: Record, proto: onnx.ModelProto) -> None:
    record.write(proto)
    stamp(proto, job.backend.label)
