"""The measurements behind docs/operators.md."""

from dataclasses import replace

from trtmend_models import lowering_costs, node_verdicts
from trtmend_models.node_tests import standard_cases


def test_the_table_tells_passes_from_refusals_and_from_wrong_results():
    [determinant, *_], [text, *_] = standard_cases({"Det"}), standard_cases({"TfIdfVectorizer"})
    planted = replace(determinant, expected=[[output + 1 for output in determinant.expected[0]]])
    verdicts = [node_verdicts.judge(case, None) for case in (determinant, text, planted)]
    assert [verdict.outcome for verdict in verdicts] == ["passed", "refused", "handed back wrong"]
    table = node_verdicts.table(dict(zip("abc", verdicts, strict=True)))
    assert "| **All** | 3 | 0 | 1 |" in table and "1 refused: TensorRT has no TfIdfVectorizer" in table


def test_the_benchmark_measures_a_lowering_beside_its_operator():
    benchmark = replace(lowering_costs.BENCHMARKS["MaxPool, dilated"], sizes=lambda times: {"S": 8 * times})
    cost = lowering_costs.cost_of(benchmark, 1)
    assert cost.launches > 0 and cost.waits == 0 and cost.moved_bytes >= 2 * 64 * 8 * 8 * 4
