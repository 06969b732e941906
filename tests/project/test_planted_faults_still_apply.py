import ast

import pytest

from tools.plant_faults import FAULTS, ROOT


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_changes_one_line_and_leaves_valid_code(fault):
    source = (ROOT / "fxforms" / fault.file).read_text()
    planted = fault.planted_in(source)
    ast.parse(planted)
    pairs = zip(source.splitlines(), planted.splitlines(), strict=True)
    assert sum(before != after for before, after in pairs) == 1
