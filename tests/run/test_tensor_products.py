"""Tensor products whose rows do not fill their tiles and batches, nor their columns their spans."""

import itertools

import numpy as np
import pytest

from opq_embed.emit.tensors import write_tensors
from opq_embed.folder.index import TensorFolder
from opq_embed.folder.tensors import TensorContract
from opq_embed.ir.tensors import PackedTensor
from opq_embed.quant.methods import Recipe
from opq_embed.quant.tensor import quantize_tensor
from opq_embed.run.compare import SANITIZERS
from opq_embed.run.verify import check_folder

SHAPES = [(1, 8), (2, 24), (3, 16), (5, 7), (7, 49), (35, 32), (38, 264)]
RECIPES = [
    *(Recipe(bits) for bits in range(2, 9)),
    *(Recipe(bits, group_size=20) for bits in (3, 4, 7)),
    Recipe(4, "affine"),
    Recipe(8, "affine", group_size=16),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("products")
    tensors = [
        PackedTensor.quantized(
            f"w{index}", quantize_tensor(random.normal(size=shape).astype(np.float32), recipe)
        )
        for index, (shape, recipe) in enumerate(itertools.product(SHAPES, RECIPES))
    ]
    write_tensors(path, "net", tensors, None)
    contract = TensorContract(None, tensors)
    return TensorFolder(path, "net", None, {}, contract, contract.answers())


@pytest.mark.parametrize("name", ["cortex-m4f", "cortex-m55"])
def test_cores_with_simd(folder, need_board, name):
    assert check_folder(folder, need_board(name))


def test_the_host_under_sanitizers(folder):
    assert check_folder(folder, flags=[*SANITIZERS, "-O0"])
