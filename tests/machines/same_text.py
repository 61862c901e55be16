"""Samples text from a tiny model, and exits 1 unless its receipt is the stored one."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS))

import fixtensor as ft  # noqa: E402
from fixtensor import receipts  # noqa: E402
from fixtensor.fixedpoint.formulas.settings import forced_engine  # noqa: E402
from support.decoder import tiny_decoder  # noqa: E402

STORED = TESTS / "receipts" / "version1" / "generation.json"


def sampled_receipt():
    settings = {"max_tokens": 12, "temperature": 2.5, "top_k": 9, "top_p": 0.95, "seed": 7}
    generation = ft.generate(ft.Session(tiny_decoder(), ft.FP16x16), [3, 1, 4], **settings)
    list(generation)
    return receipts.of_generation(generation, nodes=True)


if __name__ == "__main__":
    with forced_engine("compiled"):  # or so small a model would only be interpreted
        if differences := receipts.diff(STORED, sampled_receipt()):
            sys.exit("\n".join(differences))
    print("the sampled text and its receipt are the stored ones")
