"""Export of fitted models as text, rules, SQL and ONNX."""
