from PIL import Image

from fastdl.cli import demo


def test_demo_prints_a_rate_and_saves_a_batch(tmp_path, capsys):
    demo.main(["--images", "6", "--epochs", "1", "--output", str(tmp_path / "batch.png")])
    assert "samples/s" in capsys.readouterr().out
    with Image.open(tmp_path / "batch.png") as picture:
        assert picture.size == (4 * 640, 2 * 640)
