import numpy as np
from numpy import fft

from tests.samples import Sample, complexes, ints, real

SAMPLES = [
    Sample(
        "complex",
        lambda x: (
            (fft.fft(x), fft.ifft(x, 4, 0, "ortho"), fft.fft(x, 2, norm="forward")),
            (fft.irfft(x, 5), fft.irfft(x, 4, 0, "forward"), fft.hfft(x, 6, norm="ortho")),
        ),
        complexes("n", "m"),
    ),
    Sample(
        "real",
        lambda x: (fft.rfft(x), fft.rfft(x, 5, 0, "ortho"), fft.ihfft(x, 2), fft.irfft(x, 3)),
        real("n", "m"),
    ),
    Sample("int", lambda x: (fft.fft(x), fft.rfft(x)), ints(-5, 5, "n", dtype=np.int8)),
    Sample(
        "several-axes",
        lambda x: (
            (fft.fft2(x), fft.ifft2(x, (2, -1)), fft.fftn(x), fft.ifftn(x, (3, 3), (2, 0))),
            (fft.rfft2(x), fft.irfft2(x), fft.rfftn(x, axes=(2, 1)), fft.irfftn(x, (2, 5), (0, 1))),
        ),
        real("n", "m", 3),
    ),
    Sample("shifts", lambda x: (fft.fftshift(x), fft.ifftshift(x, 1)), real("n", "m")),
]
