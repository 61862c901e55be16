"""Pretrained models as PyTorch's two exporters write them.

Each function returns a path, and exports on first use, which needs `pip install ".[export]"`.
"""

import functools
import sys
import tempfile
from pathlib import Path

from zoo import FOLDER

SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
DISTILGPT2, FLAN_T5 = "distilbert/distilgpt2", "google/flan-t5-small"


def exported(file):
    """The function gets torch and transformers. It returns a model, what to compute from that
    model and some inputs, an example of those, and the exporter's options."""

    def decorate(describe):
        @functools.wraps(describe)
        def path():
            if not (FOLDER / file).exists():
                _export(describe, FOLDER / file)
            return FOLDER / file

        return path

    return decorate


def _export(describe, path):
    try:
        import torch
        import transformers
    except ImportError:
        sys.exit(f'exporting {describe.__name__} needs: pip install ".[export]"')
    model, forward, example, options = describe(torch, transformers)
    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": staticmethod(forward)})()
    wrapper.model = model
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as stage, torch.no_grad():
        torch.onnx.export(wrapper.eval(), example, Path(stage, path.name), verbose=False, **options)
        for file in sorted(Path(stage).iterdir(), reverse=True):  # the weights' side file first
            file.replace(path.with_name(file.name))


def _with_cache(name, torch, transformers):
    """A causal language model that takes and returns its keys and values, by Optimum's names."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    config = model.config

    def forward(ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        columns = torch.arange(mask.shape[1])
        visible = (columns <= positions[:, None, :, None]) & (mask[:, None, None] > 0)
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        result = model(ids, attention_mask=bias, position_ids=positions, past_key_values=cache)
        layers = result.past_key_values.layers
        return result.logits, *(part for layer in layers for part in (layer.keys, layer.values))

    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    inputs = {"input_ids": {1: "new"}, "attention_mask": {1: "total"}, "position_ids": {1: "new"}}
    inputs |= {f"past_key_values.{part}": {2: "past"} for part in parts}
    outputs = {"logits": {1: "new"}} | {f"present.{part}": {2: "total"} for part in parts}
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    past = [torch.zeros(1, heads, 3, config.hidden_size // config.num_attention_heads)] * len(parts)
    positions = torch.arange(3, 5)[None]
    example = positions + 1, torch.ones(1, 5, dtype=torch.long), positions, *map(torch.clone, past)
    return model, forward, example, _torchscript(inputs, outputs)


def _torchscript(inputs, outputs):
    """Options of the older exporter, from the axes that vary in each input and output."""
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    return {"dynamo": False, "opset_version": 18, "dynamic_axes": inputs | outputs, **names}


@exported("smollm2/model.onnx")
def smollm2(torch, transformers):
    return _with_cache(SMOLLM2, torch, transformers)


def smollm2_quantized(bits=8):
    """With MatMulNBits weights, from ONNX Runtime's quantiser. The embeddings stay in floats."""
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer as quantizing

    if not (path := FOLDER / f"smollm2-q{bits}/model.onnx").exists():
        config = quantizing.DefaultWeightOnlyQuantConfig(32, is_symmetric=True, bits=bits)
        quantizer = quantizing.MatMulNBitsQuantizer(onnx.load(smollm2()), bits, algo_config=config)
        quantizer.process()
        path.parent.mkdir(exist_ok=True)
        onnx.save(quantizer.model.model, partial := path.with_suffix(".part"), "protobuf")
        partial.replace(path)
    return path


@exported("gpt2/model.onnx")
def gpt2(torch, transformers):
    return _with_cache(GPT2, torch, transformers)


@exported("distilgpt2/model.onnx")
def distilgpt2(torch, transformers):
    model = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2)

    def forward(input_ids, attention_mask):
        return model(input_ids, attention_mask=attention_mask, use_cache=False).logits

    tokens, axes = torch.arange(18).reshape(2, 9), {0: "batch", 1: "tokens"}
    return model, forward, (tokens, torch.ones_like(tokens)), {"dynamic_shapes": (axes, axes)}


def _flan_t5(torch, transformers, *, dynamo):
    """The encoder and the decoder in one graph."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(FLAN_T5)

    def forward(input_ids, attention_mask, decoder_input_ids):
        return model(input_ids, attention_mask, decoder_input_ids, use_cache=False).logits

    tokens, prompt, answer = torch.arange(9)[None], {1: "prompt"}, {1: "answer"}
    inputs = {"input_ids": prompt, "attention_mask": prompt, "decoder_input_ids": answer}
    options = _torchscript(inputs, {"logits": answer})
    if dynamo:
        options = {"dynamic_shapes": inputs, "output_names": ["logits"]}
    return model, forward, (tokens, torch.ones_like(tokens), tokens[:, :5].clone()), options


@exported("flan-t5-small-dynamo/model.onnx")
def flan_t5_dynamo(torch, transformers):
    return _flan_t5(torch, transformers, dynamo=True)


@exported("flan-t5-small-torchscript/model.onnx")
def flan_t5_torchscript(torch, transformers):
    return _flan_t5(torch, transformers, dynamo=False)


@exported("dinov2/model.onnx")
def dinov2(torch, transformers):
    """From one image of 224 x 224 pixels to its hidden states."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")

    def forward(x):
        return model(x).last_hidden_state

    return model, forward, (torch.zeros(1, 3, 224, 224),), {"external_data": False}


def _image_classifier(torch, transformers, name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)

    def forward(x):
        return model(x).logits

    return model, forward, (torch.zeros(1, 3, 224, 224),), {"external_data": False}


@exported("resnet50/model.onnx")
def resnet50(torch, transformers):
    return _image_classifier(torch, transformers, "microsoft/resnet-50")


@exported("vit/model.onnx")
def vit(torch, transformers):
    return _image_classifier(torch, transformers, "google/vit-base-patch16-224")


@exported("whisper-encoder/model.onnx")
def whisper_encoder(torch, transformers):
    """From the log-mel spectrum of 30 seconds to the hidden states."""
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder

    def forward(x):
        return model(x).last_hidden_state

    return model, forward, (torch.zeros(1, 80, 3000),), {"external_data": False}


@exported("wav2vec2/model.onnx")
def wav2vec2(torch, transformers):
    """From five seconds of sound to the logits of characters."""
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")

    def forward(x):
        return model(x).logits

    return model, forward, (torch.zeros(1, 80_000),), {"external_data": False}
