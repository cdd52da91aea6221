"""Files of tensors: compiling them, and running, verifying and profiling the output."""

from opq_embed.tensor_files.compile import compile_tensors
from opq_embed.tensor_files.host import Tensors
from opq_embed.tensor_files.profile import profile_tensors
from opq_embed.tensor_files.verify import verify_tensors

__all__ = ["Tensors", "compile_tensors", "profile_tensors", "verify_tensors"]
