"""ezkl's own answer for a model."""

import json

from onnx import shape_inference

BN254 = 0x30644E72E131A029B85045B68181585D2833E84879B9709143E1F593F0000001


def _felts(tensors):
    return [[(int(x) % BN254).to_bytes(32, "little").hex() for x in t.raw.flat] for t in tensors]


def _signed(felt):
    value = int.from_bytes(bytes.fromhex(felt), "little")
    return value - BN254 if value > BN254 // 2 else value


class Circuit:
    """A model compiled at one scale, with its files in `folder`."""

    def __init__(self, model, scale, folder):
        import ezkl

        self._ezkl, self._folder = ezkl, folder
        self._source, self.settings = str(folder / "model.onnx"), str(folder / "settings.json")
        (folder / "model.onnx").write_bytes(shape_inference.infer_shapes(model).SerializeToString())
        options = ezkl.PyRunArgs()
        options.input_scale = options.param_scale = scale
        options.decomp_base, options.decomp_legs, options.logrows = 1024, 5, 15
        self._compiled = str(folder / "model.compiled")
        ezkl.gen_settings(self._source, self.settings, py_run_args=options)
        ezkl.compile_circuit(self._source, self._compiled, self.settings)

    def calibrate(self, feeds, **options):
        data = self._input(feeds)
        self._ezkl.calibrate_settings(data, self._source, self.settings, "resources", **options)
        self._ezkl.compile_circuit(self._source, self._compiled, self.settings)

    def _input(self, feeds):
        inputs = {"input_data": [array.ravel().tolist() for array in feeds.values()]}
        return self._file("input.json", inputs)

    def _file(self, name, content):
        (path := self._folder / name).write_text(json.dumps(content))
        return str(path)

    def outputs(self, feeds):
        """The flat mantissas of each output in ezkl's witness, for float inputs."""
        witness = self._folder / "witness.json"
        self._ezkl.gen_witness(self._input(feeds), self._compiled, str(witness))
        return [list(map(_signed, row)) for row in json.loads(witness.read_text())["outputs"]]

    def accepts(self, inputs, outputs):
        """Whether the mock prover takes a witness made of these tensors alone."""
        unused = dict.fromkeys(["max_lookup_inputs", "min_lookup_inputs", "max_range_size"], 0)
        witness = {"inputs": _felts(inputs), "outputs": _felts(outputs), **unused}
        try:
            return self._ezkl.mock(self._file("ours.json", witness), self._compiled)
        except RuntimeError:
            return False
