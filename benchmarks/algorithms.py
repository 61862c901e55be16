"""How long exact linear algebra and transforms take as they grow: `python algorithms.py`."""

import time

import numpy as np

import fixtensor as ft

ORDERS, LENGTHS = [4, 16, 64], [1009, 1024, 65536]


def seconds(function, *arguments):
    """The least processor time of a few calls. The first may compile kernels."""
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 2):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def matrix_times(order):
    generator = np.random.default_rng(0)
    tall = ft.Tensor(generator.standard_normal((4 * order, order)), ft.FP16x16)
    a, targets = tall.T @ tall / order, tall.sum(1)
    return {
        "solve": seconds(np.linalg.solve, a, a[0]),
        "inv": seconds(np.linalg.inv, a),
        "det": seconds(np.linalg.det, a / 4),
        "cholesky": seconds(np.linalg.cholesky, a),
        "lstsq, 4n rows": seconds(np.linalg.lstsq, tall, targets),
        "matrix_power 8": seconds(np.linalg.matrix_power, a / 8, 8),
    }


if __name__ == "__main__":
    for order in ORDERS:
        times = matrix_times(order)
        print(f"n = {order}:", ", ".join(f"{name} {1e3 * x:.4g} ms" for name, x in times.items()))
    for length in LENGTHS:
        signal = ft.Tensor(np.random.default_rng(0).standard_normal(length), ft.FP16x16)
        print(f"fft of {length}: {1e3 * seconds(np.fft.fft, signal):.4g} ms")
