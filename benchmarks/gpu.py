"""A GPU's exact runs beside PyTorch's float32 on the same card, with TF32 off.

Run it as `python benchmarks/gpu.py`, with the extras `cuda`, `bench` and `export`.
"""

import statistics
import time

import numpy as np
import torch
import transformers
import zoo
from onnx import helper

import fixtensor as ft

SIDE, SENTENCES, IMAGES = 4096, 32, 64
_TURNS, _CALLS = 5, 10


def median_times(*calls):
    """The calls take turns. Each has finished its work when it returns."""
    for call in calls * 4:
        call()
    times = [[] for _ in calls]
    for _ in range(_TURNS):
        for call, own in zip(calls, times, strict=True):
            for _ in range(_CALLS):
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def on_the_gpu(session, name, array):
    """An input as another session's result. Token ids are few, and come from the CPU."""
    if array.dtype.kind != "f":
        return array
    copying = zoo.assembled([helper.make_node("Identity", ["x"], ["y"])], {}, None, None)
    dtype = session.formats.inputs.get(name, session.dtype)
    return ft.Session(copying, dtype, device="cuda").run(None, {"x": array})[0]


@torch.inference_mode()
def compare(work, model, function, feed, target):
    session = ft.Session(model, device="cuda")
    ours = {name: on_the_gpu(session, name, x) for name, x in feed.items()}
    theirs = [torch.from_numpy(x).cuda() for x in feed.values()]

    def there():
        function(*theirs)
        torch.cuda.synchronize()

    def there_and_back():
        function(*(torch.from_numpy(x).cuda() for x in feed.values())).cpu()

    times = median_times(
        lambda: session.run(None, ours),
        there,
        lambda: session.run(None, feed)[0].numpy(),
        there_and_back,
    )
    cells = (f"{1e3 * a:.2f} | {1e3 * b:.2f} | {a / b:.2f}" for a, b in (times[:2], times[2:]))
    print(f"| {work} | {next(cells)} | {target} | {next(cells)} |", flush=True)


def product():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, SIDE, SIDE), np.float32)
    nodes, on_card = (
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        torch.from_numpy(weights).cuda(),
    )
    model = zoo.assembled(nodes, {"w": weights / 64}, [SIDE, SIDE], [SIDE, SIDE])
    return f"A product of {SIDE} x {SIDE} x {SIDE}", model, lambda x: x @ on_card, {"x": x}, 1.0


def minilm():
    """PyTorch's weights are random, which changes no float's time."""
    shape = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
    network = transformers.BertModel(transformers.BertConfig(**shape), add_pooling_layer=False)
    network.cuda().eval()
    feed = zoo.feeds(zoo.minilm, SENTENCES)
    return f"MiniLM, {SENTENCES} x 128 tokens", zoo.minilm(), lambda *x: network(*x)[0], feed, 1.5


def resnet18():
    shape = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    settings = transformers.ResNetConfig(**shape, num_labels=1000)
    network = transformers.ResNetForImageClassification(settings).cuda().eval()
    feed = zoo.feeds(zoo.resnet18, IMAGES)
    return f"ResNet-18, {IMAGES} images", zoo.resnet18(), lambda x: network(x).logits, feed, 2.0


def main():
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("| Work | ms | PyTorch | Ratio | Target | ms, with copies | PyTorch | Ratio |")
    for work in (product, minilm, resnet18):
        compare(*work())


if __name__ == "__main__":
    main()
