import runpy
from pathlib import Path


def test_the_triplet_example_learns(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "reid_triplet.py"))
    before, after = example["main"](tmp_path, 200)
    assert before < 0.3 and after > before + 0.3
