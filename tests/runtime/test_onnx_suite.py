"""ONNX's own node tests, through `fixtensor.backend`."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import fixtensor as ft
from fixtensor import backend
from fixtensor.fixedpoint.errors import UnsupportedError
