"""Recipes of windows, Fourier transforms and the mel filter bank."""

from fixtensor.ops.specifications import recipe

WINDOW = recipe(
    "Windows",
    "The period D is `size` if the window is periodic, and `size - 1` otherwise.",
    "For n from 0 to `size - 1`, take `c = [cos(2 pi n / D)]_(f+32)`. For an integer result, f is "
    "0.",
    "HannWindow is `round((1 - c) / 2)`.",
    "HammingWindow is `round((25 - 21 c) / 46)`, or from opset 29 `round(alpha - beta c)`.",
    "BlackmanWindow is `round(0.34 - 0.5 c + 0.16 c^2)`, with these exact decimals.",
)

FOURIER_TRANSFORM = recipe(
    "DFT",
    "Cut the signal, or fill it with zeros, to N = `dft_length` samples. STFT instead cuts frames "
    "of N = `frame_length` samples, and multiplies each by the window without rounding.",
    "For each bin k and sample n, take `c = [cos(2 pi k n / N)]_(f+32)` and `s = [sin(2 pi k n / "
    "N)]_(f+32)`.",
    "For samples `a + ib`, bin k has the real part `round(sum(a c + b s))` and the imaginary part "
    "`round(sum(b c - a s))`. With `onesided`, only the bins `k <= N / 2` are given.",
    "The inverse has the real part `round(sum(a c - b s) / N)` and the imaginary part `round(sum(b "
    "c + a s) / N)`.",
    "The one-sided inverse reads the bins `k <= N / 2`, doubles each but `k = 0` and `k = N / 2`, "
    "and gives the real part alone. For M bins, N is `2 (M - 1)` by default.",
)

MEL_WEIGHTS = recipe(
    "MelWeightMatrix",
    "With B = `num_mel_bins`, for i from 0 to `B + 1`, take the ratio `r = [((700 + upper) / (700 "
    "+ lower))^(i / (B + 2))]_64`.",
    "Corner i is the integer `c[i] = floor(((700 + lower) r - 700) (dft_length + 1) / "
    "sample_rate)`.",
    "Column j is a triangle with its top at `c[j+1]`. Its reach d is `c[j+1] - c[j]` for the rows "
    "before the top, and `c[j+2] - c[j+1]` from there on, but at least 1.",
    "For k from 0 to `dft_length / 2`, row k holds `round(max(0, 1 - |k - c[j+1]| / d))`.",
)
