import base64
import io
import tracemalloc

import numpy as np
from PIL import Image

from repdiag.report.explorer.inputs import previews


def test_a_photo_is_shrunk_before_anything_else_is_done_to_it():
    photo = np.full((1000, 2000, 3), (200, 100, 0), np.uint8)
    previews([photo[:2, :2]], 1, np.arange(1), stated=True)  # so that imports do not count
    tracemalloc.start()
    urls = previews([photo] * 2, 2, np.arange(2), stated=True)["image"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * photo.nbytes
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(urls[0].partition(",")[2]))))
    np.testing.assert_allclose(shown, np.broadcast_to(photo[0, 0], (48, 96, 3)), atol=2.0)
