"""Loops, conditionals, assertions and the order of execution, on networks built through TensorRT's API."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from networks_by_hand import Net, assert_gives, trt

from trtmend.engine.network import NetworkFault, NotComputable, evaluation
from trtmend.engine.network.evaluation import Program


@pytest.fixture
def net():
    return Net()


class Loop:
    def __init__(self, net, trips=None):
        self.loop = net.definition.add_loop()
        if trips is not None:
            self.loop.add_trip_limit(trips, trt.TripLimit.COUNT)

    def carry(self, start, step):
        recurrence = self.loop.add_recurrence(start)
        recurrence.set_input(1, step(recurrence.get_output(0)))
        return recurrence.get_output(0)

    def items(self, x, axis=0, reverse=False):
        return self.loop.add_iterator(x, axis, reverse).get_output(0)

    def last(self, carried):
        return self.loop.add_loop_output(carried, trt.LoopOutput.LAST_VALUE).get_output(0)

    def stacked(self, item, length, axis=0, kind=trt.LoopOutput.CONCATENATE):
        layer = self.loop.add_loop_output(item, kind, axis)
        layer.set_input(1, length)
        return layer.get_output(0)


def choose(net, condition, x, if_true, if_false):
    conditional = net.definition.add_if_conditional()
    conditional.set_condition(condition)
    inner = conditional.add_input(x).get_output(0)
    return conditional.add_output(if_true(inner), if_false(inner)).get_output(0)


def test_a_counted_loop_iterates_carries_and_stacks(net):
    trips = net.const(3)
    loop = Loop(net, trips)
    column = loop.items(net.input([[1, 2, 3], [10, 20, 30]]), axis=1, reverse=True)
    total = loop.carry(net.const([0, 0]), lambda old: net.binary("SUM", old, column))
    outputs = [loop.last(total), loop.stacked(total, trips), loop.stacked(column, trips, 1, trt.LoopOutput.REVERSE)]
    assert_gives(net, outputs, [6, 60], [[0, 0], [3, 30], [5, 50]], [[1, 2, 3], [10, 20, 30]])


@pytest.mark.parametrize(("start", "expected"), [(1.0, [1, 2, 4, np.nan]), (9.0, [np.nan] * 4)])
def test_a_while_loop_leaves_the_rest_of_its_output_arbitrary(net, start, expected):
    loop = Loop(net)
    x = loop.carry(net.input(start), lambda old: net.binary("SUM", old, old))
    loop.loop.add_trip_limit(net.binary("LESS", x, net.const(5.0)), trt.TripLimit.WHILE)
    assert_gives(net, [loop.last(x), loop.stacked(x, net.const(4))], max(start, 8), expected)


def test_a_loop_without_trips_still_knows_the_shape_of_its_items(net):
    trips = net.input(0)
    loop = Loop(net, trips)
    item = net.unary(loop.items(net.input(np.zeros((0, 5), "f"), dynamic=True)), trt.UnaryOperation.NEG)
    assert_gives(net, loop.stacked(item, trips), np.zeros((0, 5)))


def test_a_loop_that_reads_the_outer_loop_only_in_its_body_is_inside_it(net):
    outer, inner = Loop(net, net.const(3)), Loop(net, net.const(2))
    item = outer.items(net.input([1, 2, 3]))
    twice = inner.last(inner.carry(net.const(0), lambda old: net.binary("SUM", old, item)))
    assert_gives(net, outer.stacked(twice, net.const(3)), [2, 4, 6])


def test_a_conditional_in_a_loop(net):
    loop, one, two = Loop(net, net.const(4)), net.const(1), net.const(2)

    def step(x):
        is_large = net.binary("GREATER", x, two)
        return choose(net, is_large, x, lambda x: net.binary("DIV", x, two), lambda x: net.binary("SUM", x, one))

    assert_gives(net, loop.stacked(loop.carry(net.input(9), step), net.const(4)), [9, 4, 2, 3])


def test_a_fault_counts_only_in_the_branch_that_is_taken(net):
    y = choose(net, net.input(False), net.input([1, 2]), lambda x: net.gather(x, net.input([7]), 0), net.identity)
    program = net.program(y)
    assert program.run(net.feed)[y.name].tolist() == [1, 2]
    with pytest.raises(NetworkFault, match="index 7 is out of bounds"):
        program.run(net.feed | {"x0": np.array(True)})


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda net, loop: loop.stacked(loop.items(net.input([1, 2])), net.const(3)), "reads item 2 of 2"),
        (lambda net, loop: loop.stacked(net.input(1), net.const(2)), "makes 3 trips, but its output holds 2"),
        (
            lambda net, loop: loop.last(loop.carry(net.input([1], dynamic=True), lambda x: net.concatenation([x, x]))),
            r"changes its shape from \[1\] to \[2\]",
        ),
    ],
)
def test_a_loop_past_its_limits_is_a_fault(net, output, message):
    with pytest.raises(NetworkFault, match=message):
        net.compute(output(net, Loop(net, net.input(3))))


def test_an_endless_loop_is_a_fault(net):
    loop = Loop(net)
    goes_on = loop.carry(net.input(True), net.identity)
    loop.loop.add_trip_limit(goes_on, trt.TripLimit.WHILE)
    last = loop.last(goes_on)
    with pytest.raises(NotComputable, match="did not end within"):
        net.compute(last, seconds=0.01)
    with mock.patch.object(evaluation, "MOST_TRIPS", 50), pytest.raises(NetworkFault, match="not ended after 50 trips"):
        net.compute(last)


def test_a_failed_assertion_is_a_fault_though_no_output_reads_it(net):
    x = net.input([1, 2, 3], dynamic=True)
    net.assertion(net.binary("LESS", net.shape(x), net.const([4], np.int64)), "too long")
    program = net.program(net.identity(x))
    program.run(net.feed)
    with pytest.raises(NetworkFault, match="too long"):
        program.run({"x0": np.arange(4)})


def test_a_layer_without_a_formula_is_named(net):
    network = net.program(net.identity(net.input([1.0], dynamic=True))).network
    network.layers[0].kind, network.layers[0].node = "PLUGIN_V3", "their_node"
    with pytest.raises(NotComputable, match="the plugin v3 layer of 'their_node' cannot be computed"):
        Program(network)


def test_a_deep_chain_needs_neither_recursion_nor_memory_for_each_layer(net):
    x, one = net.input(np.zeros(25_000, "f")), net.const([1.0])
    for _ in range(1500):
        x = net.binary("SUM", x, one)
    program = net.program(x)
    tracemalloc.start()
    [y] = program.run(net.feed).values()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (y == 1500).all()
    assert peak < 5 * y.nbytes
