import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from apex_dqn.policy.video import Video


def film(path, pictures, frames_per_s=20):
    video = Video(path, frames_per_s)
    for picture in pictures:
        video.add(picture)
    video.keep()


def noise(count, seed=0):
    """Each picture has 200 colours of its own."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield random.integers(256, size=(200, 3), dtype=np.uint8)[
            random.integers(200, size=(61, 81))
        ]


def test_a_gif_has_every_frame_in_its_true_colours_and_loops(tmp_path):
    film(tmp_path / "a.gif", pictures := list(noise(4)))
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["loop"] == 0
        for frame, picture in zip(ImageSequence.Iterator(gif), pictures, strict=True):
            # FFmpeg chooses its palette in another colour space, which rounds.
            np.testing.assert_allclose(np.array(frame.convert("RGB"), int), picture, atol=1)
            assert frame.info["duration"] == 50


def test_a_gif_stores_only_what_moves(tmp_path):
    (picture,) = noise(1)
    film(tmp_path / "one.gif", [picture])
    film(tmp_path / "still.gif", [picture] * 20)
    assert (tmp_path / "still.gif").stat().st_size < 2 * (tmp_path / "one.gif").stat().st_size


def test_a_gif_is_written_while_it_is_filmed(tmp_path):
    video = Video(tmp_path / "a.gif", 20)
    for picture in noise(60):
        video.add(picture)
    (written,) = (file.stat().st_size for file in tmp_path.iterdir())
    video.keep()
    assert written > (tmp_path / "a.gif").stat().st_size / 2


@pytest.mark.parametrize(("name", "size"), [("a.mp4", (80, 60)), ("a.gif", (81, 61))])
def test_a_film_keeps_the_size_of_its_first_picture(tmp_path, name, size):
    first, second = noise(2)
    film(tmp_path / name, [first, second[:30, :40]])
    with av.open(tmp_path / name) as read:
        frames = [(frame.width, frame.height, frame.time) for frame in read.decode(video=0)]
    assert frames == [(*size, 0), (*size, 0.05)]


def test_an_mp4_keeps_its_colours(tmp_path):
    picture = np.full((32, 32, 3), (200, 72, 30), np.uint8)
    film(tmp_path / "a.mp4", [picture])
    with av.open(tmp_path / "a.mp4") as read:
        (frame,) = read.decode(video=0)
    np.testing.assert_allclose(frame.to_ndarray(format="rgb24").astype(int), picture, atol=4)
