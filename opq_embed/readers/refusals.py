"""One message for everything in a model that cannot be compiled, with the way round each usual cause."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

EXPORT_LINES = {  # tests/readers/real_exports.py runs each of them
    "torch": "torch.onnx.export(model.eval(), (example,), 'model.onnx')",
    "torch_stft": "torch.stft(x, n_fft, hop_length, window=window, return_complex=False)",
    "keras": (
        "x = keras.Input(batch_shape=(1, *model.input_shape[1:])); "
        "converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, model(x))); "
        "Path('model.tflite').write_bytes(converter.convert())"
    ),
    "keras_stft": "tf.abs(tf.signal.stft(x, frame_length, frame_step))",
    "sklearn": "Path('model.onnx').write_bytes(skl2onnx.to_onnx(model, example).SerializeToString())",
}
_ADVICE = {  # by a pattern of a refusal's line
    r"\(custom '(Signal|AudioMicrofrontend)": (
        "Export the sound front end with {keras_stft} or {torch_stft}, which are compiled."
    ),
    r"\(custom 'Flex": "Convert without SELECT_TF_OPS, and with a fixed batch: {keras}",
    r"\(custom '(ethos-u|edgetpu)": "This was compiled for an accelerator. Use the file it was made from.",
    r"\((Stateful)?PartitionedCall\)": "tf2onnx could not translate this layer. Convert to TFLite: {keras}",
    r"training_mode|\(Random|\(RANDOM_|\(Bernoulli": (
        "Export for inference. In Keras, call no layer with training=True. In PyTorch: {torch}"
    ),
    r"\(ai\.onnx\.ml\.TreeEnsemble\)": "Export trees with version 3 of the opset ai.onnx.ml.",
    "prob_a=": "Fit the SVC with probability=False.",
    r"sequence_lens": "Call the recurrent layer on a padded tensor, without pack_padded_sequence.",
}
_CHOOSES = re.compile("non_?max|nms|detection|nonzero|compress|unique|^where$", re.IGNORECASE)
_NEEDS_CONSTANT = re.compile("computed at run time|not known at compile time|its type is")


@dataclass(frozen=True)
class Refusal:
    place: str  # tells apart the nodes that share a name, or have none
    name: str
    operator: str  # or "input"
    cause: str


def message(refusals: Collection[Refusal], scalar_inputs: Sequence[str], frontier: Collection[str]) -> str:
    places = {(each.place, each.name) for each in refusals}
    namesakes = Counter(name for _, name in places)
    lines = [_line(each, is_unique=namesakes[each.name] == 1) for each in refusals]
    advice = [
        text.format(**EXPORT_LINES)
        for pattern, text in _ADVICE.items()
        if any(re.search(pattern, line) for line in lines)
    ]
    if scalar_inputs and any(_NEEDS_CONSTANT.search(each.cause) for each in refusals):
        options = " ".join(f"--constant {_printable(name)}=VALUE" for name in scalar_inputs)
        advice.append(f"If a scalar input never changes, fix it: {options}")
    if frontier and any(_CHOOSES.search(each.operator) for each in refusals):
        options = " ".join(f"--cut-at {shlex.quote(_printable(name))}" for name in frontier)
        advice.append(f"Choose the results in the firmware, and compile all that comes before: {options}")
    count = f"{len(places)} node{'s' if len(places) > 1 else ''}"
    remedy = "Change these layers and export again. docs/models.md lists what is supported."
    return "\n".join([f"{count} cannot be compiled:", *lines, *advice, remedy])


def _line(refusal: Refusal, is_unique: bool) -> str:
    name = f"'{_printable(refusal.name)}'"
    if refusal.operator == "input":
        return f"  input {name}: {refusal.cause}"
    if not (refusal.name and is_unique):
        name = f"node {refusal.place}" + f", {name}" * bool(refusal.name)
    return f"  {name} ({_printable(refusal.operator)}): {refusal.cause}"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in str(text)[:200])
