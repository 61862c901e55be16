"""Classify handwritten digits in three formats, then export test vectors and verify them."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import fixtensor as ft

HERE = Path(__file__).parent
MODEL = HERE / "model.onnx"
FORMATS = [ft.FP8x23, ft.FP16x16, ft.FP64x64]


def show_digits(images, guesses):
    shades = np.array(list(" .:+#"))
    for rows in np.rint(images[:, 0] * 4).astype(int).swapaxes(0, 1):
        print("  ".join("".join(shades[row]) for row in rows))
    print("  ".join(f"{f'-> {guess}':^8}" for guess in guesses))


def show_row(title, cells):
    print(f"{title:<36}" + "".join(f"{cell:>12}" for cell in cells))


def main(folder):
    images, labels = np.load(HERE / "samples.npy"), np.load(HERE / "labels.npy")
    feed = {"image": images}
    (expected,) = ReferenceEvaluator(onnx.load(MODEL)).run(None, feed)
    logits = [ft.Session(MODEL, dtype).run(None, feed)[0] for dtype in FORMATS]
    guesses = [tensor.argmax(axis=1).numpy() for tensor in logits]

    show_digits(images[:8], guesses[0][:8])
    print()
    show_row(f"{len(images)} digits", map(str, FORMATS))
    show_row("classified correctly", [np.sum(guess == labels) for guess in guesses])
    show_row("same digit as the float32 model", [np.sum(g == expected.argmax(1)) for g in guesses])
    errors = [np.abs(tensor.numpy() - expected).max() for tensor in logits]
    show_row("largest logit error against it", [f"{error:.1e}" for error in errors])

    cases = [{"image": image[None]} for image in images]
    ft.vectors.export(ft.Session(MODEL, ft.FP16x16), cases, folder, force=True)
    print(f"\nWrote FP16x16 vectors to {folder}; {ft.vectors.verify(folder)} cases verify.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo-vectors"))
