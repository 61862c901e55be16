"""Damage to valid models, of the kinds that bad disks and bad exporters do."""

import copy

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

_INTEGERS = (-(2**31), -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 14, 22, 1000, 2**31 - 1)
_FLOATS = (0.0, -1.0, 0.5, 1e-40, 1e6, -3e38, float("inf"), float("nan"))


def mutated_bytes(model, generator):
    """The file with a few bytes changed, dropped or added."""
    data = bytearray(model.SerializeToString())
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(data))
        data[start : start + generator.choice((0, 1, 1, 1))] = generator.randbytes(
            generator.choice((0, 1, 1, 1))
        )
    return bytes(data)


def mutated_model(model, generator):
    """A well-formed protobuf in which a few fields are cleared, repeated or given other values."""
    model = copy.deepcopy(model)
    for _ in range(generator.randint(1, 2)):
        fields = list(_fields(model))
        texts = [text for *_, value in fields for text in _texts(value)]
        message, field, value = generator.choice(fields)
        if not isinstance(value, Message | str | bytes | int | float):
            _mutate_list(value, field, texts, generator)
        elif isinstance(value, Message) or generator.random() < 0.1:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, _other(value, field, texts, generator))
    return model


def mutated_array(array, generator):
    """The array with another rank, length or type, or with one element changed."""
    kind = generator.randrange(6)
    if kind == 0:
        return np.ones(array.shape, generator.choice(("f4", "i8", "u1", "?")))
    if kind == 1 and array.size and array.dtype.kind in "if":
        array = array.copy()
        array.flat[generator.randrange(array.size)] = generator.choice((-9, -1, 0, 1, 100))
        return array
    if kind == 2 or not array.size or not array.ndim:
        return array[None]
    if kind == 3:
        return array[*[0] * generator.choice((1, array.ndim)), ...]
    size = array.shape[axis := generator.randrange(array.ndim)]
    return array.take(np.arange(generator.choice((0, 1, size - 1, 2 * size))) % size, axis)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _fields(part)


def _texts(value):
    if isinstance(value, Message | bytes | int | float):
        return []
    return [value] if isinstance(value, str) else [x for x in value if isinstance(x, str)]


def _mutate_list(values, field, texts, generator):
    position, action = generator.randrange(len(values)), generator.randrange(4)
    if action == 0:
        del values[position]
    elif action == 1 or field.type == FieldDescriptor.TYPE_MESSAGE:
        values.append(values[position])
    else:
        values[position] = _other(values[position], field, texts, generator)


def _other(value, field, texts, generator):
    if field.enum_type:
        return generator.choice(field.enum_type.values).number
    if isinstance(value, bytes):
        return generator.choice((value[1:], generator.randbytes(len(value)), bytes(len(value))))
    if isinstance(value, str):
        return generator.choice(["", *texts])
    if isinstance(value, float):
        return generator.choice(_FLOATS)
    number = generator.choice(_INTEGERS)
    return abs(number) if field.type == FieldDescriptor.TYPE_UINT64 else number
