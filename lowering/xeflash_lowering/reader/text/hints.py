"""How to bring other dialects to linalg."""

_HINTS = {
    "tosa": "convert it with: mlir-opt --tosa-to-linalg-pipeline --tosa-to-arith --tosa-to-tensor",
    "stablehlo": "convert it with: stablehlo-opt --stablehlo-legalize-to-linalg",
    "chlo": "convert it with: stablehlo-opt --chlo-legalize-to-stablehlo"
    " --stablehlo-legalize-to-linalg",
    "mhlo": "convert it with: mlir-hlo-opt --hlo-legalize-to-linalg",
    "torch": 'export it with output_type="linalg-on-tensors", or convert it with:'
    " torch-mlir-opt --torch-backend-to-linalg-on-tensors-backend-pipeline",
    "linalg": "if it is a named operation, convert it with: mlir-opt --linalg-generalize-named-ops",
    "affine": "convert it with: mlir-opt --lower-affine",
}


def conversion_hint(name: str) -> str:
    """Advice for an operation or a type that is not supported, or an empty string."""
    return _HINTS.get(name.partition(".")[0], "")
